"""Risk measures (Dabney et al., 2018, arXiv:1806.06923): an agent values Z as E[F⁻¹(β(τ))], τ ~ U(0, 1)."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cache

import torch as th
from torch.nn import functional as F

from sb3_fqf import checks


@dataclass(frozen=True)
class RiskMeasure(ABC):
    """A distortion β of the fractions, with one parameter η. A subclass gives β⁻¹."""

    eta: float

    def __post_init__(self) -> None:
        object.__setattr__(self, "eta", self._checked_eta())

    def _checked_eta(self) -> float:
        return checks.number("eta", self.eta, low=-math.inf)

    @abstractmethod
    def inverse(self, levels: th.Tensor) -> th.Tensor:
        """β⁻¹: the weight that goes to the worst ``levels`` of the distribution."""

    def value(self, values: th.Tensor, probs: th.Tensor) -> th.Tensor:
        """Σ θᵢ (β⁻¹(cᵢ₊₁) − β⁻¹(cᵢ)) over the last axis, where cᵢ is the probability of the atoms below θᵢ."""
        values, order = values.sort(dim=-1)
        levels = probs.gather(-1, order).cumsum(dim=-1)[..., :-1].clamp(0, 1)
        weights = F.pad(F.pad(self.inverse(levels), (1, 0)), (0, 1), value=1).diff()
        return (weights * values).sum(dim=-1)


class CVaR(RiskMeasure):
    """The mean of the worst share η of outcomes: β(τ) = ητ, for 0 < η ≤ 1."""

    def _checked_eta(self) -> float:
        return checks.number("eta", self.eta, high=1, above=True)

    def inverse(self, levels: th.Tensor) -> th.Tensor:
        return (levels / self.eta).clamp_max(1)


class Wang(RiskMeasure):
    """β(τ) = Φ(Φ⁻¹(τ) + η). It avoids risk below 0 (−0.75 is usual) and seeks it above."""

    def inverse(self, levels: th.Tensor) -> th.Tensor:
        return th.special.ndtr(th.special.ndtri(levels) - self.eta)


class Pow(RiskMeasure):
    """β(τ) = τ^(1/(1+η)) for η ≥ 0, which seeks risk, and 1 − (1 − τ)^(1/(1−η)) below 0 (−2 is usual)."""

    def inverse(self, levels: th.Tensor) -> th.Tensor:
        return levels ** (1 + self.eta) if self.eta >= 0 else 1 - (1 - levels) ** (1 - self.eta)


class CPW(RiskMeasure):
    """Cumulative probability weighting: β(τ) = τ^η / (τ^η + (1 − τ)^η)^(1/η). 0.71 is usual."""

    def _checked_eta(self) -> float:
        return checks.number("eta", self.eta, low=0.28, high=10)  # below 0.28, β is not increasing

    def inverse(self, levels: th.Tensor) -> th.Tensor:
        # β⁻¹ has no closed form, so interpolate in a table.
        taus, betas = _cpw_table(self.eta, levels.device, levels.dtype)
        above = th.searchsorted(betas, levels.contiguous()).clamp(1, len(betas) - 1)
        share = (levels - betas[above - 1]) / (betas[above] - betas[above - 1])
        return taus[above - 1].lerp(taus[above], share)


@cache  # for good, since a CUDA graph may hold its address
def _cpw_table(eta: float, device: th.device, dtype: th.dtype) -> tuple[th.Tensor, th.Tensor]:
    taus = th.linspace(-30, 30, 16_001, dtype=th.float64).sigmoid()  # dense at both ends, where β is steep or flat
    taus[0], taus[-1] = 0, 1
    betas = (taus**eta / (taus**eta + (1 - taus) ** eta) ** (1 / eta)).to(dtype).cummax(0).values
    rises = F.pad(betas.diff() > 0, (1, 0), value=True)
    return taus[rises].to(device, dtype), betas[rises].to(device)
