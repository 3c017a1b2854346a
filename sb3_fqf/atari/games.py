"""The emulators, and what is the same in training and evaluation: lives, FIRE, scores and the time limit."""

import math
from collections.abc import Sequence
from functools import partial
from operator import methodcaller
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from ale_py.vector_env import AtariVectorEnv
from gymnasium.envs.registration import EnvSpec

from sb3_fqf import checks

FRAMES_PER_STEP = 4
STEPS_PER_SECOND = 60 // FRAMES_PER_STEP
STACKED_FRAMES = 4
_SET_BY_THE_ID = ("repeat_action_probability", "full_action_space", "max_num_frames_per_episode")


class Rules(NamedTuple):
    """A game's settings, under ale-py's names."""

    game: str
    repeat_action_probability: float
    full_action_space: bool
    max_num_frames_per_episode: int
    noop_max: int

    @classmethod
    def of(cls, spec: EnvSpec, overrides: dict[str, Any]) -> "Rules":
        """What the id means, with ``overrides`` in its place."""
        names = cls._fields[1:]
        if unknown := overrides.keys() - set(names):
            raise TypeError(f"make_atari_vec_env has no setting `{min(unknown)}`. A game's are {', '.join(names)}.")
        settings: dict[str, Any] = {"noop_max": 30} | spec.kwargs | overrides
        return cls(
            settings["game"],
            checks.number("repeat_action_probability", settings["repeat_action_probability"], high=1),
            checks.flag("full_action_space", settings["full_action_space"]),
            checks.integer("max_num_frames_per_episode", settings["max_num_frames_per_episode"], high=10**9),
            checks.integer("noop_max", settings["noop_max"], low=0, high=10**4),
        )


def game_spec(env_id: str) -> EnvSpec:
    """Gymnasium's entry for an id that the native environment can honour."""
    problem = f"{env_id!r} is not an Atari id such as 'PongNoFrameskip-v4' or 'ALE/Pong-v5'."
    try:
        spec = gym.spec(str(env_id))
    except gym.error.Error as error:
        raise ValueError(f"{problem} {error}") from error
    if spec.entry_point != "ale_py.env:AtariEnv" or spec.kwargs.keys() != {"game", "frameskip", *_SET_BY_THE_ID}:
        raise ValueError(problem)
    if spec.kwargs["frameskip"] not in (1, FRAMES_PER_STEP):
        raise ValueError(f"{problem} It skips {spec.kwargs['frameskip']} frames a step, not {FRAMES_PER_STEP}.")
    return spec


class Ending(NamedTuple):
    """The end of a life or of a game. ``score`` and ``steps`` are the whole game's so far."""

    env_index: int
    observation: np.ndarray
    lives: int
    lost_life: bool
    game_over: bool
    timed_out: bool
    score: float
    steps: int


class Games:
    """Copies of one game, each of which starts again when it ends. The same seeds and actions give the same play.

    :param options: for ``AtariVectorEnv``, on how it draws and how many threads it has
    """

    def __init__(self, rules: Rules, n_envs: int, stack_num: int = STACKED_FRAMES, **options: Any) -> None:
        # ale-py draws no last frame at its own time limit, where the value is bootstrapped, so it never gets there.
        self._max_steps = math.ceil(rules.max_num_frames_per_episode / FRAMES_PER_STEP)
        unreached = rules._replace(max_num_frames_per_episode=(self._max_steps + 1) * FRAMES_PER_STEP)
        self._native = AtariVectorEnv(
            **unreached._asdict(),
            **options,
            stack_num=stack_num,
            num_envs=n_envs,
            frameskip=FRAMES_PER_STEP,
            autoreset_mode="SameStep",
            reward_clipping=False,
            use_fire_reset=False,  # it presses for one frame, which a sticky action can swallow
        )
        self._paddle_strengths = np.ones(n_envs, np.float32)
        self.observation_space = self._native.single_observation_space
        self.action_names: list[str] = [action.name for action in self._native.ale.get_action_set()]
        self._fire = self.action_names.index("FIRE") if "FIRE" in self.action_names else None

    def reset(self, seeds: np.ndarray) -> np.ndarray:
        """Start new games."""
        observations: np.ndarray
        observations, info = self._native.reset(seed=seeds)
        self.lives: list[int] = info["lives"].tolist()
        self._scores, self._steps = [0] * len(seeds), [0] * len(seeds)
        self._starting = list(range(len(seeds)))
        return observations

    def step(self, actions: Sequence[int]) -> tuple[np.ndarray, np.ndarray, list[Ending]]:
        """The next observations, the game's own rewards, and what ended."""
        pressed = np.array(actions, np.int32)
        # Breakout and others wait for FIRE before each life. The emulators step together, so it takes the agent's turn.
        if self._starting and self._fire is not None:
            pressed[self._starting] = self._fire
        observations, rewards, game_overs, _, info = self._step_emulators(pressed)
        before, self.lives, endings = self.lives, info["lives"].tolist(), []
        for i, (reward, game_over) in enumerate(zip(rewards.tolist(), game_overs.tolist(), strict=True)):
            self._scores[i] += reward
            self._steps[i] += 1
            lives = 0 if game_over else self.lives[i]  # ale-py reports the next game's
            # Some games run on for a moment with no lives. Their end is the game's.
            lost_life, timed_out = 0 < lives < before[i], self._steps[i] >= self._max_steps and not game_over
            if lost_life or game_over or timed_out:
                last = (info["final_obs"] if game_over else observations)[i].copy()
                score = float(self._scores[i])
                endings.append(Ending(i, last, lives, lost_life, game_over, timed_out, score, self._steps[i]))
            if game_over or timed_out:
                self._scores[i] = self._steps[i] = 0
        self._starting = [ending.env_index for ending in endings]
        if late := [ending.env_index for ending in endings if ending.timed_out]:
            observations, info = self._native.reset(options={"reset_mask": np.isin(range(len(pressed)), late)})
            self.lives = info["lives"].tolist()
        return observations, rewards, endings

    def _step_emulators(self, actions: np.ndarray) -> Any:
        # Ctrl-C between `send` and `recv` leaves the threads running, and the next step then crashes the process.
        # Python handles signals only between its own instructions, so both calls are made from C.
        ale = self._native.ale
        _, result = map(methodcaller("__call__"), (partial(ale.send, actions, self._paddle_strengths), ale.recv))
        return result
