"""Noticing, from the rewards alone, that returns fall outside a range. A network that clips them cannot tell."""

import warnings
from typing import Any

import numpy as np

# An episode that lasts this long is checked in parts.
_LONGEST_PART = 1000


class ReturnRange:
    """Warns, once, of a discounted return outside ``[low, high]``."""

    def __init__(self, low: float, high: float, gamma: float, n_envs: int) -> None:
        self.low, self.high, self.gamma = low, high, gamma
        self._rewards: list[list[float]] = [[] for _ in range(n_envs)]
        self._has_warned = False

    def watch(self, rewards: np.ndarray, dones: np.ndarray, infos: list[dict[str, Any]]) -> None:
        """Take in one step of every environment."""
        for episode, reward, done, info in zip(self._rewards, rewards.tolist(), dones.tolist(), infos, strict=True):
            episode.append(reward)
            if done or len(episode) == _LONGEST_PART:
                self._check(episode, terminated=done and not info.get("TimeLimit.truncated", False))
                episode.clear()

    def _check(self, rewards: list[float], terminated: bool) -> None:
        # What follows an episode that was cut off may be anywhere in the range.
        least, most = (0.0, 0.0) if terminated else (self.low, self.high)
        slack = 1e-6 * (self.high - self.low)
        furthest = 0.0, slack
        for reward in reversed(rewards):
            least, most = reward + self.gamma * least, reward + self.gamma * most
            furthest = max(furthest, (least, least - self.high), (most, self.low - most), key=lambda each: each[1])
        if furthest[1] > slack and not self._has_warned:
            self._has_warned = True
            warnings.warn(
                f"A discounted return of {furthest[0]:.4g} lies outside [v_min, v_max] = [{self.low:g}, {self.high:g}]"
                ". C51 clips such returns, which biases its values. Widen the range, or scale the rewards.",
                stacklevel=2,
            )
