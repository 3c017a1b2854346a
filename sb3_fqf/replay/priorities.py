"""Prioritised replay (Schaul et al., 2016, arXiv:1511.05952)."""

from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import VecNormalize

from sb3_fqf import checks
from sb3_fqf.replay.buffer import Batch, CompactReplayBuffer

# A wide tree has few levels, and each level is a few NumPy calls for the whole batch.
_FAN_OUT = 32
_SMALLEST_LOSS = 1e-8


class SumTree:
    """Draws indices in proportion to their weights. Sums are recomputed, so that rounding errors cannot build up."""

    def __init__(self, size: int) -> None:
        self._levels: list[np.ndarray] = []
        while size > 1 or not self._levels:
            size = -(-size // _FAN_OUT)
            self._levels.append(np.zeros((size, _FAN_OUT)))

    @property
    def weights(self) -> np.ndarray:
        return self._levels[0].reshape(-1)

    def set(self, indices: np.ndarray, weights: np.ndarray | float) -> None:
        self.weights[indices] = weights
        for children, parents in zip(self._levels, self._levels[1:], strict=False):
            indices = np.unique(indices // _FAN_OUT)
            parents.reshape(-1)[indices] = children[indices].sum(axis=1)

    def draw(self, n: int) -> np.ndarray:
        """``n`` independent draws."""
        indices = np.zeros(n, np.int64)
        for level in reversed(self._levels):
            sums = level[indices].cumsum(axis=1)
            # In (0, total], so that the first child to reach it has a weight.
            goals = (1 - np.random.random((n, 1))) * sums[:, -1:]
            indices = indices * _FAN_OUT + (sums < goals).sum(axis=1)
        return indices


class PrioritizedReplayBuffer(CompactReplayBuffer):
    """A :class:`CompactReplayBuffer` that can also draw transitions by the size of their loss.

    :param priority_exponent: α; a transition is drawn in proportion to its latest loss to this power
    :param importance_exponent: β at the start of training, from which it rises to 1, where the weights undo all bias
    """

    def __init__(
        self, *args: Any, priority_exponent: float = 0.5, importance_exponent: float = 0.4, **kwargs: Any
    ) -> None:
        self.priority_exponent = checks.number("priority_exponent", priority_exponent, high=1)
        self.importance_exponent = checks.number("importance_exponent", importance_exponent, high=1)
        #: What a new transition gets, so that it is soon drawn.
        self.largest_priority = 1.0
        super().__init__(*args, **kwargs)

    def _allocate(self) -> None:
        super()._allocate()
        self._tree = SumTree(self.buffer_size * self.n_envs)

    def reset(self) -> None:
        super().reset()
        self._tree = SumTree(self.buffer_size * self.n_envs)

    @property
    def priorities(self) -> np.ndarray:
        """Each stored transition's, at ``step × n_envs + env``."""
        return self._tree.weights[: self.size() * self.n_envs]

    def add(self, *args: Any, **kwargs: Any) -> None:
        slots = self.pos * self.n_envs + np.arange(self.n_envs)
        super().add(*args, **kwargs)
        self._tree.set(slots, self.largest_priority)

    def draw_by_priority(
        self, batch_size: int, progress_remaining: float, env: VecNormalize | None = None
    ) -> tuple[Batch, np.ndarray]:
        """Transitions with their importance weights, of which the largest is 1, and the slots that they came from."""
        self._require_transitions()
        slots = self._tree.draw(batch_size)
        priorities = self._tree.weights[slots]
        exponent = 1 - (1 - self.importance_exponent) * progress_remaining
        weights = ((priorities.min() / priorities) ** exponent).astype(np.float32)
        return self.batch(*np.divmod(slots, self.n_envs), env)._replace(weights=self.to_torch(weights)), slots

    def update_priorities(self, slots: np.ndarray, losses: np.ndarray) -> None:
        """Give these transitions the priorities of their new losses."""
        if not checks.all_finite(losses):
            raise ValueError("A transition's loss is NaN or infinite, so training has diverged")
        priorities = np.maximum(losses.astype(np.float64), _SMALLEST_LOSS) ** self.priority_exponent
        self._tree.set(slots, priorities)
        self.largest_priority = max(self.largest_priority, float(priorities.max()))

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        del state["attributes"]["_tree"]
        return state | {"priorities": self.priorities}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._tree.set(np.arange(len(state["priorities"])), state["priorities"])
