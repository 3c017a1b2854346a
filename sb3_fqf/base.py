"""What the distributional DQN family shares: its arguments, its set-up and what it saves."""

from typing import Any, Literal

import torch as th
from gymnasium import spaces
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.type_aliases import GymEnv, Schedule
from stable_baselines3.common.utils import LinearSchedule

from sb3_fqf import checks
from sb3_fqf.acceleration.precision import uses_bfloat16
from sb3_fqf.captured import CapturedLearning
from sb3_fqf.distribution import ReturnDistribution
from sb3_fqf.hub_methods import HubMethods
from sb3_fqf.inference import predict_distribution
from sb3_fqf.off_policy import Observation
from sb3_fqf.policies import DistributionalPolicy
from sb3_fqf.replay import CompactReplayBuffer, PrioritizedReplayBuffer
from sb3_fqf.risk import RiskMeasure
from sb3_fqf.saving import FORMAT_VERSION


class DistributionalDQN(HubMethods, CapturedLearning):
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
    :param cuda_graphs: on a CUDA device, replay the update and the choice of actions as graphs. ``"auto"`` does so
        unless they would run code of your own, and ``True`` even then.
    :param double_q: let the online network choose the target's action
    :param prioritized_replay: replay transitions with a large loss more often; see :class:`PrioritizedReplayBuffer`
    :param munchausen: add the policy's scaled log-probability to the reward, and bootstrap from a softmax policy
    :param munchausen_temperature: that softmax's temperature, in the units of the rewards
    :param munchausen_scale: the share of the log-probability that is added
    :param use_masking: respect the environment's ``action_masks()``, if it has them
    """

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
        cuda_graphs: bool | Literal["auto"] = "auto",
        double_q: bool = False,
        prioritized_replay: bool = False,
        munchausen: bool = False,
        munchausen_temperature: float = 0.03,
        munchausen_scale: float = 0.9,
        use_masking: bool = True,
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
        self.cuda_graphs = cuda_graphs
        self.double_q = double_q
        self.prioritized_replay = prioritized_replay
        self.munchausen = munchausen
        self.munchausen_temperature = munchausen_temperature
        self.munchausen_scale = munchausen_scale
        self.use_masking = use_masking
        self.exploration_rate = 0.0
        vars(self)["risk"] = risk  # there is no policy yet for the property to set
        if _init_setup_model:
            self._setup_model()

    def _check_arguments(self) -> None:
        """Runs on loading too, after the file's values and the caller's overrides are in place."""
        self.format_version = FORMAT_VERSION
        if not issubclass(self.policy_class, self.policy_aliases["MlpPolicy"]):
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
        self._check_options()

    def _check_options(self) -> None:
        if self.cuda_graphs != "auto":
            self.cuda_graphs = checks.flag("cuda_graphs", self.cuda_graphs)
        for name in ("double_q", "prioritized_replay", "munchausen", "use_masking"):
            setattr(self, name, checks.flag(name, getattr(self, name)))
        self.munchausen_temperature = checks.number("munchausen_temperature", self.munchausen_temperature, low=1e-6)
        self.munchausen_scale = checks.number("munchausen_scale", self.munchausen_scale, high=1)
        if self.munchausen and self.double_q:
            raise ValueError("`double_q` chooses the target's action, but `munchausen` averages over all actions")
        if self.replay_buffer_class in (None, CompactReplayBuffer) and self.prioritized_replay:
            self.replay_buffer_class = PrioritizedReplayBuffer
        if self.prioritized_replay and not issubclass(self.replay_buffer_class or object, PrioritizedReplayBuffer):
            raise ValueError(
                f"`prioritized_replay` needs a buffer that keeps priorities, not {self.replay_buffer_class}"
            )

    def _setup_model(self) -> None:
        self._check_arguments()
        self._setup_lr_schedule()
        self.set_random_seed(self.seed)
        self.exploration_schedule = LinearSchedule(
            self.exploration_initial_eps, self.exploration_final_eps, self.exploration_fraction
        )
        if self.replay_buffer is None:
            self._setup_replay_buffer()

        arguments = self._policy_arguments()
        policy = self.policy_class(self.observation_space, self.action_space, self.lr_schedule, **arguments)
        assert isinstance(policy, DistributionalPolicy)
        self.policy = policy.to(self.device)
        self.risk = vars(self)["risk"]
        self.quantile_net = policy.quantile_net
        self.quantile_net_target = policy.quantile_net_target
        self.n_quantiles = policy.n_quantiles
        self.uses_bfloat16 = uses_bfloat16(self.precision, self.device, self.quantile_net, self.observation_space)
        self._apply_learning_rate()

    def _policy_arguments(self) -> dict[str, Any]:
        arguments = dict(self.policy_kwargs)
        if "optimizer_class" not in arguments:
            arguments["optimizer_kwargs"] = {"eps": self._adam_epsilon()} | (arguments.get("optimizer_kwargs") or {})
        return arguments

    def _adam_epsilon(self) -> float:
        return 0.01 / self.batch_size

    def _adopt_replay_buffer(self) -> None:
        if self.prioritized_replay and not isinstance(self.replay_buffer, PrioritizedReplayBuffer):
            raise ValueError("The replay buffer has no priorities. It serves a model with `prioritized_replay=False`.")
        super()._adopt_replay_buffer()

    @property
    def risk(self) -> RiskMeasure | None:
        """What the greedy action maximises; ``None`` is the mean. It can be set on a trained model."""
        return self.policy.risk

    @risk.setter
    def risk(self, risk: RiskMeasure | None) -> None:
        if risk is not None and self.munchausen:
            raise ValueError("`risk` needs the distribution of returns, which `munchausen` does not learn")
        self.policy.risk = risk
        vars(self)["risk"] = risk  # what SB3 saves and loads

    def predict_distribution(self, observation: Observation) -> ReturnDistribution:
        """Each action's return distribution, of shape ``(n_envs, n_actions)``; one observation drops the first axis."""
        return predict_distribution(self, observation)

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "quantile_net", "quantile_net_target", "uses_bfloat16", "_wrappers"]

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        return ["policy", "policy.optimizer"], []
