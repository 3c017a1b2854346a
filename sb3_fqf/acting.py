"""ε-greedy acting, among the valid actions."""

from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from numpy.typing import ArrayLike
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.type_aliases import MaybeCallback, PyTorchObs, Schedule

from sb3_fqf.masks import current_masks, random_valid, report_final_masks, successor_masks, uses_masks
from sb3_fqf.off_policy import Observation, ResumableOffPolicy
from sb3_fqf.policies import DistributionalPolicy
from sb3_fqf.replay import CompactReplayBuffer


class EpsilonGreedy(ResumableOffPolicy):
    """Chooses actions, in training and after it, and keeps the environment's masks with the transitions."""

    policy: DistributionalPolicy
    action_space: spaces.Discrete
    exploration_schedule: Schedule
    exploration_final_eps: float
    use_masking: bool
    exploration_rate: float
    _exploration_ceiling = 1.0
    _is_masked = False

    def predict(
        self,
        observation: Observation,
        state: tuple[np.ndarray, ...] | None = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
        action_masks: ArrayLike | None = None,
    ) -> tuple[np.ndarray, tuple[np.ndarray, ...] | None]:
        """Choose ε-greedy actions, with a coin for each observation, or greedy ones if ``deterministic``.

        :param action_masks: true for each valid action, ``(n_envs, n_actions)`` or ``(n_actions,)``
        :return: the actions, and ``state`` as it came
        """
        obs, masks, shape = self.policy.read(observation, action_masks)
        n_states = shape[0] if shape else 1
        explores = np.zeros(n_states, bool) if deterministic else np.random.random(n_states) < self.exploration_rate
        n_random = int(np.count_nonzero(explores))
        actions = np.zeros(n_states, np.int64)
        if n_random < n_states:
            actions = self._greedy_actions(obs, masks, deterministic).cpu().numpy()
        if n_random:
            actions[explores] = self._random_actions(n_random, None if masks is None else masks.cpu().numpy()[explores])
        return actions.reshape(shape), state

    def _greedy_actions(self, obs: PyTorchObs, masks: th.Tensor | None, deterministic: bool) -> th.Tensor:
        return self.policy.choose(obs, masks, deterministic)

    def _random_actions(self, n_states: int, masks: np.ndarray | None) -> np.ndarray:
        indices = np.random.randint(self.action_space.n, size=n_states) if masks is None else random_valid(masks)
        return self.action_space.start + indices

    def _setup_learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        reset_num_timesteps: bool = True,
        *args: Any,
        **kwargs: Any,
    ) -> tuple[int, BaseCallback]:
        self._is_masked = self.env is not None and uses_masks(self, self.env)
        if self._is_masked:
            if not isinstance(self.replay_buffer, CompactReplayBuffer):
                raise ValueError(
                    f"The environment has `action_masks`, which {type(self.replay_buffer).__name__} cannot store. "
                    "Use the default buffer, or ignore the masks with `use_masking=False`."
                )
            assert self.env is not None
            report_final_masks(self.env)
        # Continuing stretches the schedule over more steps, which would raise ε again.
        continues = not reset_num_timesteps and self.num_timesteps > 0
        self._exploration_ceiling = max(self.exploration_rate, self.exploration_final_eps) if continues else 1.0
        return super()._setup_learn(total_timesteps, callback, reset_num_timesteps, *args, **kwargs)

    def _on_step(self) -> None:
        scheduled = self.exploration_schedule(self._current_progress_remaining)
        self.exploration_rate = min(scheduled, self._exploration_ceiling)
        self.logger.record("rollout/exploration_rate", self.exploration_rate)

    def _sample_action(
        self, learning_starts: int, action_noise: ActionNoise | None = None, n_envs: int = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        if not self._is_masked:
            return super()._sample_action(learning_starts, action_noise, n_envs)
        assert self.env is not None and self._last_obs is not None
        self._masks = current_masks(self.env)
        if self.num_timesteps < learning_starts:
            actions = self._random_actions(n_envs, self._masks)
        else:
            actions, _ = self.predict(self._last_obs, action_masks=self._masks)
        return actions, actions

    def _store_transition(
        self,
        replay_buffer: ReplayBuffer,
        buffer_action: np.ndarray,
        new_obs: Observation,
        reward: np.ndarray,
        dones: np.ndarray,
        infos: list[dict[str, Any]],
    ) -> None:
        if not self._is_masked:
            return super()._store_transition(replay_buffer, buffer_action, new_obs, reward, dones, infos)
        assert self.env is not None and isinstance(replay_buffer, CompactReplayBuffer)
        try:
            next_masks = successor_masks(self.env, dones, infos)
        except ValueError:
            self._last_obs = None  # the environment has moved on, so the next `learn` resets it
            raise
        super()._store_transition(replay_buffer, buffer_action, new_obs, reward, dones, infos)
        replay_buffer.add_masks(self._masks, next_masks)

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_is_masked", "_masks"]
