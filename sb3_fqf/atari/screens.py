"""Colour pictures of the games. The native environment gives none, so a second one replays the first on demand."""

from typing import Any

import numpy as np

from sb3_fqf import checks
from sb3_fqf.atari.games import STEPS_PER_SECOND, Games, Rules

_HEIGHT, _WIDTH = 210, 160
_WINDOW_SCALE = 3


class Screens:
    """Until a picture is asked for, it only keeps the seeds and a byte for each action."""

    def __init__(self, rules: Rules, n_envs: int, n_threads: int) -> None:
        self._rules, self._n_envs, self._n_threads = rules, n_envs, n_threads
        self._games: Games | None = None

    def note_reset(self, seeds: np.ndarray) -> None:
        self._seeds: np.ndarray | None = seeds
        self._actions = bytearray()

    def note_step(self, actions: list[int]) -> None:
        self._actions.extend(actions)

    def pictures(self) -> list[np.ndarray]:
        """Each game's screen, as RGB of shape ``(210, 160, 3)``."""
        if self._games is None:
            colour = {"grayscale": False, "img_height": _HEIGHT, "img_width": _WIDTH}
            self._games = Games(self._rules, self._n_envs, stack_num=1, num_threads=self._n_threads, **colour)
        if self._seeds is not None:
            self._latest, self._seeds = self._games.reset(self._seeds), None
        while self._actions:
            self._latest, _, _ = self._games.step(self._actions[: self._n_envs])
            del self._actions[: self._n_envs]
        return list(self._latest[:, 0].copy())


class Window:
    """Shows pictures at the console's pace. SB3 would use OpenCV, whose headless build has no windows."""

    def __init__(self) -> None:
        with checks.needs_extra("zoo"):
            import pygame
        self._pygame: Any = pygame
        self._clock = pygame.time.Clock()
        self._surface: Any = None

    def show(self, picture: np.ndarray) -> None:
        pygame, (height, width, _) = self._pygame, picture.shape
        if self._surface is None:
            scale = max(_WINDOW_SCALE * _HEIGHT // height, 1)
            self._surface = pygame.display.set_mode((scale * width, scale * height))
        frame = pygame.surfarray.make_surface(picture.swapaxes(0, 1))
        self._surface.blit(pygame.transform.scale(frame, self._surface.get_size()), (0, 0))
        pygame.event.pump()
        pygame.display.flip()
        self._clock.tick(STEPS_PER_SECOND)

    def close(self) -> None:
        self._pygame.display.quit()
