"""What the distributional DQN family shares: exploration, the target network and the update."""

from abc import abstractmethod
from typing import Any, ClassVar

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.type_aliases import (
    DictReplayBufferSamples,
    GymEnv,
    MaybeCallback,
    PyTorchObs,
    ReplayBufferSamples,
    Schedule,
)
from stable_baselines3.common.utils import LinearSchedule, update_learning_rate

from sb3_fqf import checks
from sb3_fqf.acceleration.precision import mixed_precision, uses_bfloat16
from sb3_fqf.distribution import Atoms, ReturnDistribution
from sb3_fqf.hub_methods import HubMethods
from sb3_fqf.inference import as_tensors, predict_distribution
from sb3_fqf.off_policy import Observation, ResumableOffPolicy
from sb3_fqf.policies import DistributionalPolicy
from sb3_fqf.risk import RiskMeasure
from sb3_fqf.saving import FORMAT_VERSION

Batch = ReplayBufferSamples | DictReplayBufferSamples
#: Scalars to log under ``train/``. They stay on the device until the updates are over.
Statistics = dict[str, th.Tensor]


class DistributionalDQN(HubMethods, ResumableOffPolicy):
    """Distributional Q-learning, complete except for its loss. The positional arguments are QRDQN's.

    :param policy: ``"MlpPolicy"``, ``"CnnPolicy"``, ``"MultiInputPolicy"`` or a policy class
    :param env: an environment with ``Discrete`` actions, or its id
    :param learning_rate: a number, or a function of the progress that remains (from 1 to 0)
    :param buffer_size: the replay buffer's capacity, in transitions
    :param learning_starts: how many transitions to collect before the first update
    :param batch_size: the transitions in an update
    :param tau: the share of the way that the target network moves to the online one; 1 copies it
    :param gamma: the discount
    :param train_freq: update after this many steps of the vector environment, or ``(n, "step" | "episode")``
    :param gradient_steps: the updates each time; -1 for one a collected transition
    :param replay_buffer_class: by default :class:`CompactReplayBuffer`
    :param replay_buffer_kwargs: its arguments
    :param optimize_memory_usage: passed to the buffer; the default one does not need it
    :param n_steps: the number of rewards summed before bootstrapping
    :param target_update_interval: the transitions between moves of the target network
    :param exploration_fraction: the share of training over which ε falls
    :param exploration_initial_eps: ε at the start
    :param exploration_final_eps: ε from then on
    :param max_grad_norm: clip the values' gradient to this norm
    :param stats_window_size: the episodes that logged means cover
    :param tensorboard_log: a folder for TensorBoard's logs
    :param policy_kwargs: the policy's arguments
    :param verbose: 0 for silence, 1 for logs, 2 for debugging
    :param seed: the seed of every random generator
    :param device: a PyTorch device, or ``"auto"`` for a GPU where there is one
    :param risk: a measure from :mod:`sb3_fqf.risk` to maximise in place of the mean
    :param precision: of training: ``"float32"``, ``"bfloat16"``, or ``"auto"`` for bfloat16 where it pays
    """

    policy: DistributionalPolicy
    action_space: spaces.Discrete
    #: The policy class that this algorithm's loss needs.
    policy_base: ClassVar[type[DistributionalPolicy]]

    def __init__(
        self,
        policy: str | type[DistributionalPolicy],
        env: GymEnv | str,
        learning_rate: float | Schedule = 5e-5,
        buffer_size: int = 1_000_000,
        learning_starts: int = 100,
        batch_size: int = 32,
        tau: float = 1.0,
        gamma: float = 0.99,
        train_freq: int | tuple[int, str] = 4,
        gradient_steps: int = 1,
        replay_buffer_class: type[ReplayBuffer] | None = None,
        replay_buffer_kwargs: dict[str, Any] | None = None,
        optimize_memory_usage: bool = False,
        n_steps: int = 1,
        target_update_interval: int = 10_000,
        exploration_fraction: float = 0.1,
        exploration_initial_eps: float = 1.0,
        exploration_final_eps: float = 0.01,
        max_grad_norm: float | None = None,
        stats_window_size: int = 100,
        tensorboard_log: str | None = None,
        policy_kwargs: dict[str, Any] | None = None,
        verbose: int = 0,
        seed: int | None = None,
        device: th.device | str = "auto",
        _init_setup_model: bool = True,
        *,
        risk: RiskMeasure | None = None,
        precision: str = "auto",
    ) -> None:
        super().__init__(
            policy,
            env,
            learning_rate,
            buffer_size,
            learning_starts,
            batch_size,
            tau,
            gamma,
            train_freq,
            gradient_steps,
            replay_buffer_class=replay_buffer_class,
            replay_buffer_kwargs=dict(replay_buffer_kwargs or {}),
            optimize_memory_usage=optimize_memory_usage,
            n_steps=n_steps,
            policy_kwargs=dict(policy_kwargs or {}),
            stats_window_size=stats_window_size,
            tensorboard_log=tensorboard_log,
            verbose=verbose,
            device=device,
            seed=seed,
            sde_support=False,
            supported_action_spaces=(spaces.Discrete,),
            support_multi_env=True,
        )
        self.target_update_interval = target_update_interval
        self.exploration_fraction = exploration_fraction
        self.exploration_initial_eps = exploration_initial_eps
        self.exploration_final_eps = exploration_final_eps
        self.max_grad_norm = max_grad_norm
        self.precision = precision
        vars(self)["risk"] = risk  # there is no policy yet for the property to set
        self.exploration_rate = 0.0
        self._exploration_ceiling = 1.0
        self._n_calls = 0
        if _init_setup_model:
            self._setup_model()

    def _check_arguments(self) -> None:
        """Runs on loading too, after the file's values and the caller's overrides are in place."""
        self.format_version = FORMAT_VERSION
        if not issubclass(self.policy_class, self.policy_base):
            raise ValueError(
                f"{type(self).__name__} cannot use {self.policy_class.__module__}.{self.policy_class.__name__}: "
                "that policy belongs to another algorithm"
            )
        for name in ("buffer_size", "batch_size", "n_steps", "target_update_interval"):
            setattr(self, name, checks.integer(name, getattr(self, name)))
        self.learning_starts = checks.integer("learning_starts", self.learning_starts, low=0)
        self.gradient_steps = checks.integer("gradient_steps", self.gradient_steps, low=-1)
        for name in ("tau", "gamma", "exploration_initial_eps", "exploration_final_eps"):
            setattr(self, name, checks.number(name, getattr(self, name), high=1))
        self.exploration_fraction = checks.number("exploration_fraction", self.exploration_fraction)
        if not callable(self.learning_rate):
            self.learning_rate = checks.number("learning_rate", self.learning_rate)
        if self.max_grad_norm is not None:
            self.max_grad_norm = checks.number("max_grad_norm", self.max_grad_norm, above=True)
        frequency, unit = self.train_freq if isinstance(self.train_freq, (tuple, list)) else (self.train_freq, "step")
        self.train_freq = (checks.integer("train_freq", frequency), unit)
        self._convert_train_freq()

    def _setup_model(self) -> None:
        self._check_arguments()
        self._setup_lr_schedule()
        self.set_random_seed(self.seed)
        self.exploration_schedule: Schedule = LinearSchedule(
            self.exploration_initial_eps, self.exploration_final_eps, self.exploration_fraction
        )
        if self.replay_buffer is None:
            self._setup_replay_buffer()

        kwargs = dict(self.policy_kwargs)
        if "optimizer_class" not in kwargs:
            kwargs["optimizer_kwargs"] = {"eps": 0.01 / self.batch_size} | (kwargs.get("optimizer_kwargs") or {})
        policy = self.policy_class(self.observation_space, self.action_space, self.lr_schedule, **kwargs)
        assert isinstance(policy, DistributionalPolicy)
        self.policy = policy.to(self.device)
        self.policy.risk = vars(self)["risk"]
        self.quantile_net = policy.quantile_net
        self.quantile_net_target = policy.quantile_net_target
        self.n_quantiles = policy.n_quantiles
        self.uses_bfloat16 = uses_bfloat16(self.precision, self.device, self.quantile_net, self.observation_space)
        self._apply_learning_rate()

    # Acting

    @property
    def risk(self) -> RiskMeasure | None:
        """What the greedy action maximises; ``None`` is the mean. It can be set on a trained model."""
        return self.policy.risk

    @risk.setter
    def risk(self, risk: RiskMeasure | None) -> None:
        self.policy.risk = risk
        vars(self)["risk"] = risk  # what SB3 saves and loads

    def predict_distribution(self, observation: Observation) -> ReturnDistribution:
        """Each action's return distribution, of shape ``(n_envs, n_actions)``; one observation drops the first axis."""
        return predict_distribution(self, observation)

    def predict(
        self,
        observation: Observation,
        state: tuple[np.ndarray, ...] | None = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
    ) -> tuple[np.ndarray, tuple[np.ndarray, ...] | None]:
        """Choose ε-greedy actions, with a coin for each observation, or greedy ones if ``deterministic``.

        :return: the actions, and ``state`` as it came
        """
        if deterministic:
            return self.policy.predict(observation, state, episode_start, deterministic)
        obs, is_batch = as_tensors(self.policy, observation)
        shape = (next(iter(obs.values())) if isinstance(obs, dict) else obs).shape[:1] if is_batch else ()
        explores = np.asarray(np.random.random(shape) < self.exploration_rate)
        actions = np.zeros(shape, np.int64)
        if not explores.all():
            actions, state = self.policy.predict(observation, state, episode_start, deterministic)
        actions[explores] = self.action_space.start + np.random.randint(self.action_space.n, size=explores.sum())
        return actions, state

    def _sample_action(
        self, learning_starts: int, action_noise: ActionNoise | None = None, n_envs: int = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        with mixed_precision(self.device, self.uses_bfloat16):
            return super()._sample_action(learning_starts, action_noise, n_envs)

    def _setup_learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        reset_num_timesteps: bool = True,
        *args: Any,
        **kwargs: Any,
    ) -> tuple[int, BaseCallback]:
        # Continuing stretches the schedule over more steps, which would raise ε again.
        continues = not reset_num_timesteps and self.num_timesteps > 0
        self._exploration_ceiling = max(self.exploration_rate, self.exploration_final_eps) if continues else 1.0
        return super()._setup_learn(total_timesteps, callback, reset_num_timesteps, *args, **kwargs)

    def _on_step(self) -> None:
        self._n_calls += 1
        if self._n_calls % max(self.target_update_interval // self.n_envs, 1) == 0:
            self.policy.update_target(self.tau)
        scheduled = self.exploration_schedule(self._current_progress_remaining)
        self.exploration_rate = min(scheduled, self._exploration_ceiling)
        self.logger.record("rollout/exploration_rate", self.exploration_rate)

    # Learning

    def train(self, gradient_steps: int, batch_size: int = 100) -> None:
        """Make ``gradient_steps`` updates and log the means of their statistics."""
        self.policy.set_training_mode(True)
        self.logger.record("train/learning_rate", self._apply_learning_rate())
        updates = [self._update(self._sample_batch(batch_size)) for _ in range(gradient_steps)]
        self._n_updates += gradient_steps
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
        if updates:
            means = th.stack([value for update in updates for value in update.values()]).view(len(updates), -1).mean(0)
            for name, mean in zip(updates[0], means.tolist(), strict=True):
                self.logger.record(f"train/{name}", mean)

    def _update(self, batch: Batch) -> Statistics:
        """One gradient step. Nothing in it waits for the device."""
        with mixed_precision(self.device, self.uses_bfloat16):
            actions = batch.actions.reshape(-1).long() - int(self.action_space.start)
            loss, statistics = self._loss(batch.observations, actions, self._bellman_target(batch))
        optimizers = self._optimizers()
        for optimizer in optimizers:
            optimizer.zero_grad()
        loss.backward()
        if self.max_grad_norm is not None:
            th.nn.utils.clip_grad_norm_(self.policy.value_parameters(), self.max_grad_norm)
        for optimizer in optimizers:
            optimizer.step()
        return {name: value.detach() for name, value in statistics.items()}

    @th.no_grad()
    def _bellman_target(self, batch: Batch) -> Atoms:
        """r + γ Z(s′, a*), ``(batch, n_atoms)``. One pass gives both the greedy action a* and its atoms."""
        atoms = self.quantile_net_target.atoms(batch.next_observations)
        values, probs = atoms.of(self.quantile_net_target.best_actions(atoms))
        discounts = getattr(batch, "discounts", None)
        discounts = (self.gamma if discounts is None else discounts) * (1 - batch.dones.float())
        return Atoms(batch.rewards.float() + discounts * values, probs)

    @abstractmethod
    def _loss(self, obs: PyTorchObs, actions: th.Tensor, target: Atoms) -> tuple[th.Tensor, Statistics]:
        """The scalar that moves Z(obs, actions) towards ``target``, and what to log. Actions count from 0."""

    def _optimizers(self) -> dict[th.optim.Optimizer, float]:
        """Each optimizer, with its learning rate as a multiple of ``learning_rate``."""
        return {self.policy.optimizer: 1.0}

    def _apply_learning_rate(self) -> float:
        learning_rate = self.lr_schedule(self._current_progress_remaining)
        for optimizer, multiple in self._optimizers().items():
            update_learning_rate(optimizer, learning_rate * multiple)
        return learning_rate

    # Saving

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "quantile_net", "quantile_net_target", "uses_bfloat16", "_wrappers"]

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        return ["policy", "policy.optimizer"], []
