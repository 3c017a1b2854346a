"""Return distributions as atoms with probabilities."""

from typing import NamedTuple

import torch as th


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
