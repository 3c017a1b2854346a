"""The games as SB3's ``VecEnv``."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from stable_baselines3.common.monitor import Monitor, ResultsWriter
from stable_baselines3.common.vec_env.base_vec_env import VecEnv, VecEnvIndices, VecEnvStepReturn, tile_images

from sb3_fqf import checks
from sb3_fqf.atari.games import STEPS_PER_SECOND, Games, Rules, game_spec
from sb3_fqf.atari.screens import Screens, Window


class AtariVecEnv(VecEnv):
    """Atari games with DQN's preprocessing, stepped by native threads. Observations are ``(n_envs, 4, 84, 84)``.

    It stands in for ``VecFrameStack(make_atari_env(...), 4)``. At the end of a whole game, ``info["episode"]`` holds
    its unclipped score and its steps.

    :param env_id: such as ``"PongNoFrameskip-v4"``, or ``"ALE/Pong-v5"`` for sticky actions. A step is 4 frames.
    :param n_envs: how many copies of the game to play
    :param seed: any whole number from 0; by default each run differs
    :param evaluation: play whole games with their own rewards, whatever the next two say
    :param terminal_on_life_loss: end the episode, but not the game, at each lost life
    :param clip_reward: replace each reward by its sign
    :param monitor_dir: a folder for a ``monitor.csv`` of the whole games
    :param render_mode: ``"rgb_array"``, which costs no time until a picture is asked for, ``"human"`` or ``None``
    :param n_threads: by default one for each game, up to the number of processors
    :param settings: ``noop_max`` (30), and in the place of the id's own, ``repeat_action_probability``,
        ``full_action_space`` and ``max_num_frames_per_episode``
    """

    def __init__(
        self,
        env_id: str,
        n_envs: int = 1,
        seed: int | None = None,
        *,
        evaluation: bool = False,
        terminal_on_life_loss: bool = True,
        clip_reward: bool = True,
        monitor_dir: str | Path | None = None,
        render_mode: str | None = "rgb_array",
        n_threads: int | None = None,
        **settings: Any,
    ) -> None:
        self.spec = game_spec(env_id)
        self.rules = Rules.of(self.spec, settings)
        self.num_envs = checks.integer("n_envs", n_envs)
        is_training = not checks.flag("evaluation", evaluation)
        self.terminal_on_life_loss = checks.flag("terminal_on_life_loss", terminal_on_life_loss) and is_training
        self.clip_reward = checks.flag("clip_reward", clip_reward) and is_training
        if render_mode not in (None, "rgb_array", "human"):
            raise ValueError(f"`render_mode` must be 'rgb_array', 'human' or None, not {render_mode!r}")
        self.render_mode = render_mode
        self._n_threads = 0 if n_threads is None else checks.integer("n_threads", n_threads)
        self.seed(seed)

        self._games: Games | None = None
        self._screens: Screens | None = None
        self._window: Window | None = None
        self._is_playing = False
        games = self._open()
        self.action_names = games.action_names
        super().__init__(self.num_envs, games.observation_space, spaces.Discrete(len(self.action_names)))
        self.metadata["render_fps"] = STEPS_PER_SECOND  # type: ignore[assignment]
        self._start_time = time.time()
        self._log = None
        if monitor_dir is not None:
            header: dict[str, Any] = {"t_start": self._start_time, "env_id": self.spec.id}
            self._log = ResultsWriter(str(Path(monitor_dir, Monitor.EXT)), header)

    def _open(self) -> Games:
        self._window = Window() if self.render_mode == "human" else None
        self._screens = Screens(self.rules, self.num_envs, self._n_threads) if self.render_mode else None
        self._games = Games(self.rules, self.num_envs, num_threads=self._n_threads)
        return self._games

    def seed(self, seed: int | None = None) -> Sequence[int | None]:
        """Seed the games from the next ``reset`` on."""
        seed = None if seed is None else checks.integer("seed", seed, low=0)
        self._rng = np.random.default_rng(seed)
        return [seed] * self.num_envs

    def reset(self) -> np.ndarray:
        """Start new games, also where one has lives left."""
        games = self._games or self._open()
        seeds = self._rng.integers(2**31, size=self.num_envs)  # ale-py takes none larger
        observations = games.reset(seeds)
        self.reset_infos = [{"lives": lives} for lives in games.lives]
        self._is_playing = True
        if self._screens:
            self._screens.note_reset(seeds)
        return observations

    def step_async(self, actions: np.ndarray) -> None:
        # A wrong action would stop a native thread, and the step would wait for it for ever.
        actions, n_actions = np.asarray(actions), len(self.action_names)
        listed: list[int] = actions.ravel().tolist()
        if (
            actions.dtype.kind not in "iu"
            or len(listed) != self.num_envs
            or min(listed) < 0
            or max(listed) >= n_actions
        ):
            raise ValueError(f"`actions` must be {self.num_envs} integers from 0 to {n_actions - 1}, not {listed}")
        self._actions = listed

    def step_wait(self) -> VecEnvStepReturn:
        games = self._started_games()
        observations, rewards, endings = games.step(self._actions)
        dones = np.zeros(self.num_envs, bool)
        infos: list[dict[str, Any]] = [{"lives": lives, "TimeLimit.truncated": False} for lives in games.lives]
        for ending in endings:
            info = infos[ending.env_index]
            terminated = ending.game_over or (ending.lost_life and self.terminal_on_life_loss)
            if terminated or ending.timed_out:
                dones[ending.env_index] = True
                info |= {"lives": ending.lives, "TimeLimit.truncated": not terminated}
                info["terminal_observation"] = ending.observation
            if ending.game_over or ending.timed_out:
                info["episode"] = {"r": ending.score, "l": ending.steps, "t": round(time.time() - self._start_time, 6)}
                if self._log:
                    self._log.write_row(info["episode"])
        if self._screens:
            self._screens.note_step(self._actions)
            if self._window:
                self._window.show(tile_images(self._screens.pictures()))
        return observations, (np.sign(rewards) if self.clip_reward else rewards).astype(np.float32), dones, infos

    def _started_games(self) -> Games:
        if self._games is None or not self._is_playing:
            raise gym.error.ResetNeeded("No game is being played. Call `reset` first.")
        return self._games

    def get_images(self) -> Sequence[np.ndarray | None]:
        self._started_games()
        return self._screens.pictures() if self._screens else [None] * self.num_envs

    def close(self) -> None:
        """Close the monitor file and the window, and end the threads. A later ``reset`` starts them again, unlogged."""
        for resource in (self._log, self._window):
            if resource:
                resource.close()
        self._games = self._screens = self._window = self._log = None
        self._is_playing = False

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        return [getattr(self, attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        raise AttributeError(f"The games are not Python objects, so `{attr_name}` cannot be set on them")

    def env_method(self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any) -> list[Any]:
        results: Sequence[Any]
        if method_name == "render":
            results = self.get_images()
        elif method_name == "get_action_meanings":
            results = self.get_attr("action_names")
        else:
            raise AttributeError(f"The games have `render` and `get_action_meanings`, but no `{method_name}`")
        return [results[i] for i in self._get_indices(indices)]

    def env_is_wrapped(self, wrapper_class: type[gym.Wrapper], indices: VecEnvIndices = None) -> list[bool]:
        # It does a Monitor's work, and only of a Monitor does `evaluate_policy` take whole games.
        return [wrapper_class is Monitor for _ in self._get_indices(indices)]


#: The name to call, beside SB3's ``make_atari_env``.
make_atari_vec_env = AtariVecEnv
