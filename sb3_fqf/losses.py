"""The losses of Yang et al. (2019, arXiv:1911.02140) and C51's projection, as pure functions of each sample."""

import torch as th
from torch.nn import functional as F

from sb3_fqf.acceleration.precision import full_precision
from sb3_fqf.distribution import Atoms


def quantile_loss(quantiles: th.Tensor, taus: th.Tensor, target: Atoms, kappa: float) -> th.Tensor:
    """Quantile regression, for each θᵢ: Σⱼ p′ⱼ |τᵢ − 1{δᵢⱼ < 0}| Huber_κ(δᵢⱼ)/κ, with δᵢⱼ = yⱼ − θᵢ.

    The paper has 1/N in place of p′ⱼ, which is right only while the fractions are uniform.

    :param quantiles: θᵢ, the estimates of F⁻¹(τᵢ), ``(batch, N)``
    :param taus: τᵢ, ``(batch, N)``; no gradient reaches them
    :param target: atoms yⱼ with probabilities p′ⱼ, ``(batch, N′)``; no gradient reaches them
    :param kappa: the Huber threshold; at 0 the last factor is |δ|
    :return: ``(batch, N)``
    """
    values, probs, taus = target.values.detach(), target.probs.detach(), taus.detach()
    if kappa == 0:
        return _pinball_loss(quantiles, taus, values, probs)
    deltas = values.unsqueeze(1) - quantiles.unsqueeze(2)  # (batch, N, N′)
    weights = (taus.unsqueeze(2) - (deltas < 0).to(deltas.dtype)).abs_().mul_(probs.unsqueeze(1))
    return (weights * F.smooth_l1_loss(deltas, th.zeros_like(deltas), beta=kappa, reduction="none")).sum(dim=2)


def _pinball_loss(quantiles: th.Tensor, taus: th.Tensor, values: th.Tensor, probs: th.Tensor) -> th.Tensor:
    """At κ = 0 the sum is linear in θ between atoms: θ (P(y < θ) − τ) + τ E[y] − E[y 1{y < θ}]."""
    with th.no_grad(), full_precision(quantiles.device):
        is_below = (quantiles.unsqueeze(1) - values.unsqueeze(2)).sign_().relu_()  # (batch, N′, N)
        moments = th.stack([probs, probs * values], dim=1)
        cdf, partial_mean = (moments @ is_below).unbind(dim=1)
        intercept = taus * moments[:, 1].sum(dim=1, keepdim=True) - partial_mean
    return th.addcmul(intercept, quantiles, cdf - taus)


def tail_weights(taus: th.Tensor) -> th.Tensor:
    """About 1/4τ(1 − τ): 1 at the median, and at most 51 at the ends.

    Quantile regression pulls an estimate that lies too far out back with a force of only min(τ, 1 − τ). A network
    that serves many states hardly feels that, and keeps false tails. These weights even the force out. They move no
    minimum, since each τ has its own.
    """
    taus = taus.detach()
    return 1.02 / (4 * taus * (1 - taus) + 0.02)


def mean_loss(quantiles: th.Tensor, errors: th.Tensor, scale: th.Tensor) -> th.Tensor:
    """A squared loss that shifts every θᵢ by the error δ of the mean: (θᵢ − [θᵢ + δ])²/2σ, with [·] held fixed.

    Quantile regression at κ = 0 sees only the sign of an error; this restores its size. Dividing by the errors' usual
    size σ makes the gradient, like that of quantile regression, the same at every reward scale.

    :param quantiles: θᵢ, ``(batch, N)``
    :param errors: δ = E[y] − Q, ``(batch,)``; no gradient reaches them
    :param scale: σ, a scalar; no gradient reaches it
    :return: ``(batch, N)``
    """
    residuals = quantiles - quantiles.detach() - errors.detach().unsqueeze(1)
    return residuals * residuals / (2 * scale.detach().clamp_min(1e-12))


def fraction_gradient(at_midpoints: th.Tensor, at_boundaries: th.Tensor) -> th.Tensor:
    """Proposition 1: ∂W₁/∂τᵢ = 2F⁻¹(τᵢ) − F⁻¹(τ̂ᵢ) − F⁻¹(τ̂ᵢ₋₁), for 0 < i < N.

    The proposition assumes a monotone F⁻¹, which nothing enforces, so the 2N − 1 values are sorted first.

    :param at_midpoints: F⁻¹(τ̂₀), ..., F⁻¹(τ̂_{N−1}), ``(batch, N)``
    :param at_boundaries: F⁻¹(τ₁), ..., F⁻¹(τ_{N−1}), ``(batch, N − 1)``
    :return: ``(batch, N − 1)``
    """
    ascending = th.cat([at_midpoints, at_boundaries], dim=1).detach().sort(dim=1).values
    at_midpoints, at_boundaries = ascending[:, 0::2], ascending[:, 1::2]
    return 2 * at_boundaries - at_midpoints[:, 1:] - at_midpoints[:, :-1]


def fraction_loss(boundaries: th.Tensor, at_midpoints: th.Tensor, at_boundaries: th.Tensor) -> th.Tensor:
    """A stand-in for W₁ that has its gradient in the ``boundaries`` τ₁, ..., τ_{N−1}, and in nothing else.

    :return: ``(batch,)``
    """
    return (fraction_gradient(at_midpoints, at_boundaries) * boundaries).sum(dim=1)


def entropy(probs: th.Tensor) -> th.Tensor:
    """−Σ pᵢ ln pᵢ over the last axis."""
    return -(probs * probs.clamp_min(1e-30).log()).sum(dim=-1)


def project(target: Atoms, support: th.Tensor) -> th.Tensor:
    """C51's Φ (arXiv:1707.06887, equation 7): each atom, clipped to the grid, is shared between its two neighbours.

    :param target: ``(batch, N′)``
    :param support: N evenly spaced returns, ascending
    :return: their probabilities, ``(batch, N)``
    """
    last = len(support) - 1
    places = ((target.values - support[0]) * (last / (support[-1] - support[0]))).clamp(0, last)
    nearness = (1 - (places.unsqueeze(2) - th.arange(last + 1, device=support.device)).abs_()).relu_()
    return (nearness * target.probs.unsqueeze(2)).sum(dim=1)
