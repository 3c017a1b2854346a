"""The last layers of every network in the family, with Rainbow's noisy and dueling options."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import torch as th
from torch import nn
from torch.nn import functional as F

from sb3_fqf.acceleration.precision import full_precision

_INITIAL_NOISE = 0.5


class NoisyLinear(nn.Linear):
    """Weights μ + σ ⊙ ε with factorised Gaussian noise ε (Fortunato et al., 2018, arXiv:1706.10295).

    Inside :meth:`Head.noise` each pass draws a new ε. Outside it, ε is 0.
    """

    def __init__(self, in_features: int, out_features: int) -> None:
        super().__init__(in_features, out_features)
        sigma = _INITIAL_NOISE / math.sqrt(in_features)
        self.weight_sigma = nn.Parameter(th.full_like(self.weight, sigma))
        self.bias_sigma = nn.Parameter(th.full_like(self.bias, sigma))
        self.draws_noise = False

    def forward(self, inputs: th.Tensor) -> th.Tensor:
        return F.linear(inputs, *weight_and_bias(self))


def weight_and_bias(layer: nn.Linear) -> tuple[th.Tensor, th.Tensor]:
    """What ``layer`` would apply in one pass."""
    if not (isinstance(layer, NoisyLinear) and layer.draws_noise):
        return layer.weight, layer.bias
    normal = th.randn(sum(layer.weight.shape), device=layer.weight.device)
    out_noise, in_noise = (normal.sign() * normal.abs().sqrt()).split(list(layer.weight.shape))
    weight = layer.weight.addcmul(layer.weight_sigma, out_noise.outer(in_noise))
    return weight, layer.bias.addcmul(layer.bias_sigma, out_noise)


class Head(nn.Module):
    """From ``(..., features_dim)`` to ``(..., n_actions, n_outputs)``, through at most one hidden layer.

    :param dueling: give V + A − mean A (Wang et al., 2016, arXiv:1511.06581), each stream with its own hidden units
    :param noisy: use :class:`NoisyLinear`
    """

    def __init__(
        self,
        features_dim: int,
        n_actions: int,
        n_outputs: int,
        hidden: int | None,
        activation_fn: type[nn.Module],
        dueling: bool = False,
        noisy: bool = False,
    ) -> None:
        super().__init__()
        linear = NoisyLinear if noisy else nn.Linear
        self.n_outputs = n_outputs
        self.hidden = linear(features_dim, (2 if dueling else 1) * hidden) if hidden else None
        self.activation = activation_fn() if hidden else nn.Identity()
        self.output = linear(hidden or features_dim, n_actions * n_outputs)
        self.value = linear(hidden or features_dim, n_outputs) if dueling else None
        self._noisy_layers = [layer for layer in self.children() if isinstance(layer, NoisyLinear)]

    def forward(self, features: th.Tensor) -> th.Tensor:
        return self.after_hidden(features if self.hidden is None else self.hidden(features))

    def after_hidden(self, units: th.Tensor) -> th.Tensor:
        """The rest of the pass, from the hidden layer's output before its activation."""
        units = self.activation(units).float()
        with full_precision(units.device):
            if self.value is None:
                return self.output(units).unflatten(-1, (-1, self.n_outputs))
            for_value, for_advantages = (units, units) if self.hidden is None else units.chunk(2, dim=-1)
            advantages = self.output(for_advantages).unflatten(-1, (-1, self.n_outputs))
            return self.value(for_value).unsqueeze(-2) + advantages - advantages.mean(dim=-2, keepdim=True)

    @contextmanager
    def noise(self, enabled: bool = True) -> Iterator[None]:
        """Let the noisy layers, if there are any, draw their noise."""
        try:
            for layer in self._noisy_layers:
                layer.draws_noise = enabled
            yield
        finally:
            for layer in self._noisy_layers:
                layer.draws_noise = False
