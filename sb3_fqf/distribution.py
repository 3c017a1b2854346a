"""Return distributions as atoms with probabilities."""

from typing import Any, NamedTuple

import numpy as np
import torch as th
from numpy.typing import ArrayLike

from sb3_fqf import checks
from sb3_fqf.risk import CVaR, RiskMeasure


class Atoms(NamedTuple):
    """Distributions that put probability ``probs[..., i]`` on ``values[..., i]``, in no particular order.

    Both tensors have the same shape: ``(batch, n_actions, n_atoms)``, or ``(batch, n_atoms)`` for one action a state.
    """

    values: th.Tensor
    probs: th.Tensor

    def mean(self) -> th.Tensor:
        """Q = Σ pᵢ θᵢ."""
        return (self.probs * self.values).sum(dim=-1)

    def of(self, actions: th.Tensor) -> "Atoms":
        """The distribution of one action in each state."""
        return Atoms(at_actions(self.values, actions), at_actions(self.probs, actions))


def at_actions(values: th.Tensor, actions: th.Tensor) -> th.Tensor:
    """From ``(batch, n_actions, n_atoms)`` values, the ``(batch, n_atoms)`` of the ``(batch,)`` action indices."""
    return values.gather(1, actions.view(-1, 1, 1).expand(-1, 1, values.shape[-1])).squeeze(1)


class ReturnDistribution:
    """Discrete distributions of the return, in NumPy. The last axis holds the atoms; indexing picks from the others.

    Statistics have the shape of the other axes, ``(n_envs, n_actions)`` for a model's prediction.

    :param values: the atoms, in any order; the attribute holds them ascending
    :param probs: their weights, which the attribute holds in the same order and summing to 1. By default they are
        equal, so that ``ReturnDistribution(samples)`` is an empirical distribution.
    """

    def __init__(self, values: ArrayLike, probs: ArrayLike = 1.0) -> None:
        values, probs = np.asarray(values, np.float64), np.asarray(probs, np.float64)
        if values.ndim == 0 or values.shape[-1] == 0 or not np.isfinite(values).all():
            raise ValueError("`values` must be finite, with at least one atom on the last axis")
        probs = np.broadcast_to(probs, values.shape)
        totals = probs.sum(axis=-1, keepdims=True)
        if not (np.isfinite(totals).all() and (probs >= 0).all() and (totals > 0).all()):
            raise ValueError("`probs` must be finite and not negative, with a positive sum for each distribution")
        order = values.argsort(axis=-1, kind="stable")
        self.values = np.take_along_axis(values, order, axis=-1)
        self.probs = np.take_along_axis(probs / totals, order, axis=-1)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape without the atoms' axis."""
        return self.values.shape[:-1]

    def __getitem__(self, index: Any) -> "ReturnDistribution":
        index = (*(index if isinstance(index, tuple) else (index,)), slice(None))
        return ReturnDistribution(self.values[index], self.probs[index])

    def __repr__(self) -> str:
        return f"ReturnDistribution(mean={np.round(self.mean(), 4)}, std={np.round(self.std(), 4)})"

    def mean(self) -> np.ndarray:
        """Q, the expected return."""
        return (self.probs * self.values).sum(axis=-1)

    def std(self) -> np.ndarray:
        """The standard deviation."""
        return np.sqrt((self.probs * (self.values - self.mean()[..., None]) ** 2).sum(axis=-1))

    def cdf(self, x: ArrayLike) -> np.ndarray:
        """P(Z ≤ x). An array of ``x`` adds its axes at the end."""
        x = np.asarray(x, np.float64)
        if np.isnan(x).any():
            raise ValueError("`x` must not be NaN")
        levels = np.concatenate([np.zeros((*self.shape, 1)), self._levels()], axis=-1)
        return _look_up(self.values, levels, x)

    def quantile(self, tau: ArrayLike) -> np.ndarray:
        """The smallest return x with P(Z ≤ x) ≥ ``tau``. An array of ``tau`` adds its axes at the end."""
        tau = np.asarray(tau, np.float64)
        if not ((tau >= 0) & (tau <= 1)).all():
            raise ValueError(f"`tau` must be between 0 and 1, not {tau}")
        # The margin keeps rounding in the cumulative sum from skipping an atom that ends exactly at `tau`.
        return _look_up(self._levels(), self.values, np.maximum(tau - 1e-12, 0))

    def cvar(self, alpha: float) -> np.ndarray:
        """The mean of the worst share ``alpha`` of outcomes."""
        return self.risk_value(CVaR(checks.number("alpha", alpha, high=1, above=True)))

    def risk_value(self, risk: RiskMeasure | None) -> np.ndarray:
        """What an agent with this risk measure maximises; for ``None``, the mean."""
        return self.mean() if risk is None else risk.value(th.tensor(self.values), th.tensor(self.probs)).numpy()[()]

    def wasserstein(self, other: "ReturnDistribution | ArrayLike", p: float = 1) -> np.ndarray:
        """W_p = (∫₀¹ |F⁻¹ − G⁻¹|^p)^(1/p), to other distributions or to samples on a last axis. Shapes broadcast."""
        p = checks.number("p", p, low=1)
        other = other if isinstance(other, ReturnDistribution) else ReturnDistribution(other)
        shape = np.broadcast_shapes(self.shape, other.shape)
        arrays = [
            np.broadcast_to(array, (*shape, array.shape[-1]))
            for array in (self.values, self._levels(), other.values, other._levels())
        ]
        distances = np.zeros(shape)
        for index in np.ndindex(shape):
            values, levels, other_values, other_levels = (array[index] for array in arrays)
            ends = np.union1d(levels, other_levels)  # both quantile functions are constant between these
            widths = np.diff(ends, prepend=0)
            gaps = np.abs(values[levels.searchsorted(ends)] - other_values[other_levels.searchsorted(ends)])
            # A sliver that only rounding made would dominate at a large p.
            widths, gaps = widths[widths > 1e-13], gaps[widths > 1e-13]
            if (largest := gaps.max()) > 0:
                distances[index] = largest * (widths @ (gaps / largest) ** p) ** (1 / p)
        return distances[()]

    def _levels(self) -> np.ndarray:
        """P(Z ≤ value) at each atom, ending at exactly 1."""
        levels = self.probs.cumsum(axis=-1)
        return levels / levels[..., -1:]


def _look_up(keys: np.ndarray, table: np.ndarray, queries: np.ndarray) -> np.ndarray:
    """For each row of ascending ``keys`` and each query, the row's ``table`` entry at the number of keys ≤ query."""
    rows = keys.shape[:-1]
    counts = th.searchsorted(th.tensor(keys), th.tensor(queries.ravel()).repeat(*rows, 1), right=True)
    return np.take_along_axis(table, counts.numpy(), axis=-1).reshape(rows + queries.shape)[()]
