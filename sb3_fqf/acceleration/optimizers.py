"""Optimizers that cost little a step."""

from collections.abc import Iterable
from typing import Any

import torch as th
from torch import nn


def make_optimizer(
    optimizer_class: type[th.optim.Optimizer], parameters: Iterable[nn.Parameter], lr: float, kwargs: dict[str, Any]
) -> th.optim.Optimizer:
    """Build an optimizer, fused where PyTorch can fuse it and the caller has not chosen an implementation."""
    if optimizer_class in (th.optim.Adam, th.optim.AdamW) and not kwargs.keys() & {"foreach", "differentiable"}:
        kwargs = {"fused": True, **kwargs}
    return optimizer_class(parameters, lr=lr, **kwargs)  # type: ignore[call-arg]
