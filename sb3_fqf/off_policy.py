"""SB3's off-policy loop and files, made safe to stop, continue and crash. Nothing here is distributional."""

import warnings
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TypeVar

import numpy as np
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.preprocessing import get_obs_shape
from stable_baselines3.common.save_util import open_path
from stable_baselines3.common.type_aliases import MaybeCallback, TrainFreq
from stable_baselines3.her import HerReplayBuffer

from sb3_fqf import checks
from sb3_fqf.acceleration.memory import encourage_reuse
from sb3_fqf.replay.buffer import N_STEP_BUFFERS, CompactReplayBuffer, check_compatible, cut_trajectories
from sb3_fqf.saving import Destination, atomic_write, check_model_file, reading

Self = TypeVar("Self", bound="ResumableOffPolicy")
Observation = np.ndarray | dict[str, np.ndarray]


class ResumableOffPolicy(OffPolicyAlgorithm):
    """An off-policy algorithm that stores only sound transitions, refills a lost buffer and saves atomically."""

    def _setup_replay_buffer(self) -> None:
        self.replay_buffer_class = buffer_class = self.replay_buffer_class or CompactReplayBuffer
        kwargs = dict(self.replay_buffer_kwargs)
        if issubclass(buffer_class, N_STEP_BUFFERS):
            kwargs |= self._n_step_settings()
        if issubclass(buffer_class, HerReplayBuffer):
            assert self.env is not None, "You must pass an environment when using `HerReplayBuffer`"
            kwargs["env"] = self.env
        self.replay_buffer = buffer_class(
            self.buffer_size,
            self.observation_space,
            self.action_space,
            device=self.device,
            n_envs=self.n_envs,
            optimize_memory_usage=self.optimize_memory_usage,
            **kwargs,
        )
        self._adopt_replay_buffer()

    def _n_step_settings(self) -> dict[str, Any]:
        return {name: self.replay_buffer_kwargs.get(name, getattr(self, name)) for name in ("n_steps", "gamma")}

    def _adopt_replay_buffer(self) -> None:
        buffer = self.replay_buffer
        if isinstance(buffer, CompactReplayBuffer):
            self.optimize_memory_usage = False  # or SB3 would mark a false terminal state at each new `learn`
        if isinstance(buffer, N_STEP_BUFFERS):
            vars(buffer).update(self._n_step_settings())
        elif self.n_steps > 1 and "n_steps" not in self.replay_buffer_kwargs:
            warnings.warn(f"`n_steps={self.n_steps}` is ignored: {type(buffer).__name__} sums no rewards", stacklevel=2)

    def learn(
        self: Self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        log_interval: int = 4,
        tb_log_name: str | None = None,
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> Self:
        """Train for ``total_timesteps`` transitions. The arguments are SB3's.

        With ``reset_num_timesteps=False``, a buffer that holds fewer than ``learning_starts`` transitions is first
        refilled by the present policy.
        """
        tb_log_name = tb_log_name or type(self).__name__
        if reset_num_timesteps or self._last_obs is None:
            cut_trajectories(self.replay_buffer)
        total_timesteps, callback = self._setup_learn(
            total_timesteps, callback, reset_num_timesteps, tb_log_name, progress_bar
        )
        self._require_finite("observation", self._last_obs)
        env, buffer = self.env, self.replay_buffer
        assert env is not None and buffer is not None and isinstance(self.train_freq, TrainFreq)
        missing = min(self.learning_starts, self.buffer_size) - buffer.size() * self.n_envs
        refilled_at = self.num_timesteps + (0 if buffer.full else missing)

        encourage_reuse()
        callback.on_training_start(locals(), globals())
        while self.num_timesteps < total_timesteps:
            assert self.env is not None and self.replay_buffer is not None
            rollout = self.collect_rollouts(
                self.env, callback, self.train_freq, self.replay_buffer, None, self.learning_starts, log_interval
            )
            self._flush_rollout_state()
            if not rollout.continue_training:
                # SB3 drops the step on which a callback stops, so `_last_obs` is no longer where the environment is.
                self._last_obs = None
                break
            gradient_steps = self.gradient_steps if self.gradient_steps >= 0 else rollout.episode_timesteps
            if gradient_steps > 0 and self.num_timesteps > max(self.learning_starts, refilled_at):
                self._train_between_rollouts(gradient_steps)
        self._flush_rollout_state()
        callback.on_training_end()
        return self

    def _train_between_rollouts(self, gradient_steps: int) -> None:
        self.train(gradient_steps=gradient_steps, batch_size=self.batch_size)

    def _flush_rollout_state(self) -> None:
        """Drop or log what was kept for a rollout. Called after each one, and after the last updates."""

    def _update_current_progress_remaining(self, num_timesteps: int, total_timesteps: int) -> None:
        # The last rollout can overshoot, which would make a decaying learning rate negative.
        super()._update_current_progress_remaining(min(num_timesteps, total_timesteps), total_timesteps)

    def _store_transition(
        self,
        replay_buffer: ReplayBuffer,
        buffer_action: np.ndarray,
        new_obs: Observation,
        reward: np.ndarray,
        dones: np.ndarray,
        infos: list[dict[str, Any]],
    ) -> None:
        for obs in (new_obs, *(info.get("terminal_observation") for info in infos)):
            self._require_finite("observation", obs)
        self._require_finite("reward", reward)
        normalizer = self._vec_normalize_env
        if normalizer is not None:
            reward = normalizer.get_original_reward()
            self._require_finite("reward", reward)
        try:
            self._vec_normalize_env = normalizer if self._stores_raw_observations else None
            super()._store_transition(replay_buffer, buffer_action, new_obs, reward, dones, infos)
        finally:
            self._vec_normalize_env = normalizer

    @property
    def _stores_raw_observations(self) -> bool:
        """SB3 stores what enters ``VecNormalize``, which is wrong if stacking or transposition comes after it."""
        normalizer = self._vec_normalize_env
        return normalizer is not None and get_obs_shape(normalizer.observation_space) == get_obs_shape(
            self.observation_space
        )

    @property
    def _replay_normalizer(self) -> Any:
        """What normalises the buffer's samples."""
        normalizer = self._vec_normalize_env
        if normalizer is None or self._stores_raw_observations:
            return normalizer
        return SimpleNamespace(normalize_obs=lambda obs: obs, normalize_reward=normalizer.normalize_reward)

    def _require_finite(self, what: str, value: Any) -> None:
        if not checks.all_finite(value):
            self._last_obs = None  # the environment has moved on, so the next `learn` resets it
            raise ValueError(
                f"The environment returned a NaN or infinite {what} at step {self.num_timesteps}. "
                "It was not stored, and the weights are intact."
            )

    def save(
        self, path: Destination, exclude: Iterable[str] | None = None, include: Iterable[str] | None = None
    ) -> None:
        """Save the model as SB3's zip. An earlier file at ``path`` stays whole until the new one is."""
        with atomic_write(path, ".zip") as file:
            super().save(file, exclude, [*(include or ()), "format_version"])

    @classmethod
    def load(cls: type[Self], path: Destination, *args: Any, **kwargs: Any) -> Self:
        """Load a zip that ``save`` wrote. The arguments are SB3's. It unpickles, so load only what you trust."""
        check_model_file(path)
        with reading(path, "saved model"):
            return super().load(path, *args, **kwargs)

    def save_replay_buffer(self, path: Destination) -> None:
        """Save the replay buffer. An earlier file at ``path`` stays whole until the new one is."""
        with atomic_write(path, ".pkl") as file:
            super().save_replay_buffer(file)

    def load_replay_buffer(self, path: Destination, truncate_last_traj: bool = True) -> None:
        """Load a replay buffer, which takes this model's ``n_steps`` and ``gamma``. On an error the old one stays."""
        previous = self.replay_buffer
        try:
            with reading(path, "replay buffer"), ExitStack() as files:
                # SB3 leaves a file open when it cannot read it.
                file = (
                    files.enter_context(open_path(path, "r", suffix="pkl")) if isinstance(path, (str, Path)) else path
                )
                super().load_replay_buffer(file, truncate_last_traj)
            assert self.replay_buffer is not None
            check_compatible(self.replay_buffer, self.observation_space, self.action_space, self.n_envs)
            self._adopt_replay_buffer()
        except BaseException:
            self.replay_buffer = previous
            raise
        if truncate_last_traj:
            cut_trajectories(self.replay_buffer)
