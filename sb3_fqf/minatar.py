"""MinAtar (Young and Tian, 2019, arXiv:1903.03176): five small Atari-like games, and the usual network for them."""

import colorsys
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn

from sb3_fqf import checks
from sb3_fqf.policies import CnnPolicy

GAMES = ("asterix", "breakout", "freeway", "seaquest", "space_invaders")
# The games have no limit of their own, so a good agent's evaluation might never end.
_MAX_EPISODE_STEPS = 27_000
_PIXELS_PER_CELL = 32


class MinAtarExtractor(BaseFeaturesExtractor):
    """16 filters of 3×3, then ``features_dim`` units, on ``(height, width, channels)`` grids."""

    def __init__(self, observation_space: spaces.Box, features_dim: int = 128) -> None:
        super().__init__(observation_space, features_dim)
        height, width, channels = observation_space.shape
        n_flat = 16 * (height - 2) * (width - 2)
        self.layers = nn.Sequential(
            nn.Conv2d(channels, 16, 3), nn.ReLU(), nn.Flatten(), nn.Linear(n_flat, features_dim), nn.ReLU()
        )

    def forward(self, observations: th.Tensor) -> th.Tensor:
        return self.layers(observations.permute(0, 3, 1, 2))


class MinAtarPolicy(CnnPolicy):
    """FQF's policy with :class:`MinAtarExtractor` and a head of 64 units."""

    default_extractor = MinAtarExtractor
    default_net_arch = (64,)


class MinAtarEnv(gym.Env):
    """One of the games. Unlike MinAtar's own environment, it renders frames that a video can hold."""

    metadata: ClassVar[dict[str, Any]] = {"render_modes": ["rgb_array"], "render_fps": 15}  # type: ignore[misc]

    def __init__(
        self, game: str, use_minimal_action_set: bool = False, render_mode: str | None = None, **options: Any
    ) -> None:
        with checks.needs_extra("zoo"):
            from minatar import Environment
        self.game = Environment(game, **options)
        self.actions = self.game.minimal_action_set() if use_minimal_action_set else range(self.game.num_actions())
        self.observation_space = spaces.Box(0, 1, self.game.state_shape(), bool)
        self.action_space = spaces.Discrete(len(self.actions))
        self.render_mode = render_mode

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        if seed is not None:
            self.game.seed(seed % 2**32)
        self.game.reset()
        return self.game.state(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        reward, terminated = self.game.act(self.actions[action])
        return self.game.state(), float(reward), bool(terminated), False, {}

    def render(self) -> Any:
        grid = self.game.state()
        n_channels = grid.shape[2]
        palette = 255 * np.array([(0, 0, 0), *(colorsys.hsv_to_rgb(i / n_channels, 0.6, 1) for i in range(n_channels))])
        cells = palette.astype(np.uint8)[(grid * np.arange(1, n_channels + 1)).max(axis=2)]
        return cells.repeat(_PIXELS_PER_CELL, axis=0).repeat(_PIXELS_PER_CELL, axis=1)


def register_envs() -> None:
    """Register MinAtar's ids: ``MinAtar/Breakout-v0`` has all six actions, and ``-v1`` only those of the game."""
    for game in GAMES:
        for version in (0, 1):
            env_id = f"MinAtar/{game.title().replace('_', '')}-v{version}"
            if env_id not in gym.registry:
                kwargs = {"game": game, "use_minimal_action_set": version == 1}
                gym.register(env_id, f"{__name__}:MinAtarEnv", max_episode_steps=_MAX_EPISODE_STEPS, kwargs=kwargs)
