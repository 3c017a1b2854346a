"""Pictures in TensorBoard during training. It needs the ``plots`` extra."""

import copy
from collections.abc import Sequence
from typing import Any

from stable_baselines3.common import logger
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.common.vec_env import sync_envs_normalization

from sb3_fqf import checks
from sb3_fqf.off_policy import Observation
from sb3_fqf.plots import plot_calibration, plot_distributions, plot_quantile_function
from sb3_fqf.rollouts import as_vec_env, observation_at


class DistributionCallback(BaseCallback):
    """Logs the distributions and the quantile function at one state to TensorBoard, under ``distribution/``.

    :param every: the transitions between pictures
    :param observation: the state; by default the first one of training
    :param action_names: a label for each action
    :param eval_env: also log a calibration plot of ``n_episodes`` in this environment
    """

    model: OffPolicyAlgorithm

    def __init__(
        self,
        every: int = 10_000,
        observation: Observation | None = None,
        action_names: Sequence[str] | None = None,
        eval_env: GymEnv | None = None,
        n_episodes: int = 10,
    ) -> None:
        super().__init__()
        self.every = checks.integer("every", every)
        self.n_episodes = checks.integer("n_episodes", n_episodes)
        self.observation, self.action_names, self.eval_env = observation, action_names, eval_env

    def _on_training_start(self) -> None:
        if not any(isinstance(output, logger.TensorBoardOutputFormat) for output in self.logger.output_formats):
            raise ValueError("DistributionCallback needs a model with `tensorboard_log`")
        if self.eval_env is not None and _innermost(self.eval_env) is _innermost(self.training_env):
            raise ValueError("`eval_env` must not be the training environment")
        normalizer = self.model.get_vec_normalize_env()
        first = self.model._last_obs if normalizer is None else normalizer.get_original_obs()
        self._first_obs = copy.deepcopy(observation_at(first, 0))
        plot_distributions(self.model, self._state(), self.action_names)  # bad arguments fail now, not hours in

    def _state(self) -> Observation:
        normalizer = self.model.get_vec_normalize_env()
        if self.observation is not None:
            return self.observation
        return self._first_obs if normalizer is None else normalizer.normalize_obs(self._first_obs)

    def _on_step(self) -> bool:
        if self.num_timesteps % self.every >= self.training_env.num_envs:
            return True
        obs = self._state()
        figures = {
            "actions": plot_distributions(self.model, obs, self.action_names),
            "quantile_function": plot_quantile_function(self.model, obs),
        }
        if self.eval_env is not None:
            if self.model.get_vec_normalize_env() is not None:
                sync_envs_normalization(self.training_env, as_vec_env(self.model, self.eval_env))
            figures["calibration"] = plot_calibration(self.model, self.eval_env, self.n_episodes)
        for name, figure in figures.items():
            text_formats = ("stdout", "log", "json", "csv")
            self.logger.record(f"distribution/{name}", logger.Figure(figure, close=False), exclude=text_formats)
        self.logger.dump(self.num_timesteps)
        return True


def _innermost(env: GymEnv) -> Any:
    env = env.unwrapped
    return env.envs[0].unwrapped if hasattr(env, "envs") else env
