"""The same arithmetic in less time: lower precision, skipped zeros and fused optimizers."""

from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch as th
from gymnasium import spaces
from torch import nn
from torch.nn import functional as F

PRECISIONS = ("auto", "float32", "bfloat16")

# Below this many weights the casts cost more than bfloat16 saves.
_SMALLEST_BFLOAT16_NETWORK = 100_000
# Below this many values of ψ ⊙ φ(τ), gathering weights costs more than skipping zeros saves.
_SMALLEST_SPARSE_PRODUCT = 400_000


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


def full_precision(device: th.device) -> AbstractContextManager[Any]:
    """Suspend :func:`mixed_precision`."""
    is_mixed = th.amp.is_autocast_available(device.type) and th.is_autocast_enabled(device.type)
    return th.autocast(device.type, enabled=False) if is_mixed else nullcontext()


def skipping_zeros_pays(features: th.Tensor, taus: th.Tensor) -> bool:
    """Whether to leave out the features that are zero in a whole batch. A GPU would have to wait for their number."""
    if th.compiler.is_compiling():  # a traced graph needs shapes that do not depend on the data
        return False
    is_large = taus.numel() * features.shape[1] >= _SMALLEST_SPARSE_PRODUCT
    return is_large and features.is_cpu and features.dtype == th.float32


class LinearBeforeReLU(th.autograd.Function):
    """``F.linear`` on rows, whose backward pass leaves out the units that no gradient reaches in a whole batch."""

    @staticmethod
    def forward(ctx: Any, inputs: th.Tensor, weight: th.Tensor, bias: th.Tensor) -> th.Tensor:
        ctx.save_for_backward(inputs, weight)
        return F.linear(inputs, weight, bias)

    @staticmethod
    def backward(ctx: Any, gradient: th.Tensor) -> tuple[th.Tensor, th.Tensor, th.Tensor]:
        inputs, weight = ctx.saved_tensors
        live = live_columns(gradient)
        part = gradient.index_select(1, live)
        weight_gradient = th.zeros_like(weight).index_copy_(0, live, part.T @ inputs)
        return part @ weight.index_select(0, live), weight_gradient, gradient.sum(dim=0)


def live_columns(rows: th.Tensor) -> th.Tensor:
    """The indices of the columns that are not all zero."""
    return rows.abs().amax(dim=0).nonzero().squeeze(1)


def make_optimizer(
    optimizer_class: type[th.optim.Optimizer], parameters: Iterable[nn.Parameter], lr: float, kwargs: dict[str, Any]
) -> th.optim.Optimizer:
    """Build an optimizer, fused where PyTorch can fuse it and the caller has not chosen an implementation."""
    if optimizer_class in (th.optim.Adam, th.optim.AdamW) and not kwargs.keys() & {"foreach", "differentiable"}:
        kwargs = {"fused": True, **kwargs}
    return optimizer_class(parameters, lr=lr, **kwargs)  # type: ignore[call-arg]
