"""When and where training runs in bfloat16."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch as th
from gymnasium import spaces
from torch import nn

PRECISIONS = ("auto", "float32", "bfloat16")

# Below this many weights the casts cost more than bfloat16 saves.
_SMALLEST_BFLOAT16_NETWORK = 100_000


def uses_bfloat16(precision: str, device: th.device, network: nn.Module, observation_space: spaces.Space) -> bool:
    """Whether training runs in bfloat16. ``"auto"`` wants hardware for it, a large network and inputs it can hold."""
    if precision not in PRECISIONS:
        raise ValueError(f"`precision` must be one of {PRECISIONS}, not {precision!r}")
    if precision != "auto":
        return precision == "bfloat16"
    is_large = sum(weights.numel() for weights in network.parameters()) >= _SMALLEST_BFLOAT16_NETWORK
    return is_large and _fits_in_a_byte(observation_space) and _has_bfloat16(device)


def _fits_in_a_byte(space: spaces.Space) -> bool:
    # bfloat16 keeps 8 bits: enough for pixels and one-hot codes, but it would blur a real-valued measurement.
    if isinstance(space, spaces.Dict):
        return all(map(_fits_in_a_byte, space.values()))
    return not isinstance(space, spaces.Box) or space.low.itemsize == 1


def _has_bfloat16(device: th.device) -> bool:
    if device.type == "cuda":
        return th.cuda.get_device_capability(device) >= (8, 0)
    return device.type == "cpu" and th.cpu._is_avx512_bf16_supported()


def mixed_precision(device: th.device, enabled: bool) -> AbstractContextManager[Any]:
    """Run matrix products and convolutions in bfloat16. The weights stay float32."""
    return th.autocast(device.type, th.bfloat16) if enabled else nullcontext()


@contextmanager
def keeping_casts() -> Iterator[None]:
    """Around :func:`mixed_precision`: let its copies of the weights last until ``th.clear_autocast_cache()``."""
    th.autocast_increment_nesting()
    try:
        yield
    finally:
        th.autocast_decrement_nesting()


def full_precision(device: th.device) -> AbstractContextManager[Any]:
    """Suspend :func:`mixed_precision`."""
    return th.autocast(device.type, enabled=False) if _is_mixed(device) else nullcontext()


def working_dtype(tensor: th.Tensor) -> th.dtype:
    """The type in which a matrix product or a convolution would read ``tensor``."""
    return th.get_autocast_dtype(tensor.device.type) if _is_mixed(tensor.device) else tensor.dtype


def _is_mixed(device: th.device) -> bool:
    return th.amp.is_autocast_available(device.type) and th.is_autocast_enabled(device.type)
