"""SB3's three policies: an online network, its target and their optimizers."""

from abc import abstractmethod
from typing import Any, ClassVar

import numpy as np
import torch as th
from gymnasium import spaces
from numpy.typing import ArrayLike
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, CombinedExtractor, FlattenExtractor
from stable_baselines3.common.type_aliases import PyTorchObs, Schedule
from torch import nn

from sb3_fqf import checks
from sb3_fqf.acceleration.optimizers import make_optimizer
from sb3_fqf.extractors import ImageExtractor, NatureConvolutions
from sb3_fqf.inference import as_tensors
from sb3_fqf.masks import checked_masks
from sb3_fqf.networks import DistributionalNetwork, FQFNetwork, SavedAlone
from sb3_fqf.risk import RiskMeasure

MAX_QUANTILES = 2048


class DistributionalPolicy(SavedAlone):
    """What the family's policies share. The arguments are those of sb3-contrib's ``QRDQNPolicy``.

    :param observation_space: the environment's observations
    :param action_space: the environment's actions
    :param lr_schedule: the learning rate, as a function of the progress that remains
    :param n_quantiles: N, the number of atoms
    :param net_arch: the widths of the hidden layers. The last one is the head's and the others are part of ψ,
        except that ``MlpPolicy`` and ``MultiInputPolicy`` always give the first to ψ.
    :param activation_fn: the activation of those layers
    :param features_extractor_class: the extractor; each policy has its own default
    :param features_extractor_kwargs: its arguments
    :param normalize_images: divide images by 255
    :param optimizer_class: the optimizer of the values
    :param optimizer_kwargs: its arguments, except the learning rate
    :param dueling: split the head into a stream for the state's value and one for the actions' advantages
    :param noisy: give the head's weights learned noise, which explores
    """

    default_n_quantiles: ClassVar[int] = 32
    default_extractor: ClassVar[type[BaseFeaturesExtractor]] = FlattenExtractor
    default_net_arch: ClassVar[tuple[int, ...]] = (128, 64)
    # ψ ⊙ φ(τ) needs learned features: on a raw observation of zeros it could not depend on τ.
    min_state_layers: ClassVar[int] = 1

    quantile_net: DistributionalNetwork
    quantile_net_target: DistributionalNetwork

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Discrete,
        lr_schedule: Schedule,
        n_quantiles: int | None = None,
        net_arch: list[int] | None = None,
        activation_fn: type[nn.Module] = nn.ReLU,
        features_extractor_class: type[BaseFeaturesExtractor] | None = None,
        features_extractor_kwargs: dict[str, Any] | None = None,
        normalize_images: bool = True,
        optimizer_class: type[th.optim.Optimizer] = th.optim.Adam,
        optimizer_kwargs: dict[str, Any] | None = None,
        *,
        dueling: bool = False,
        noisy: bool = False,
    ) -> None:
        extractor_class = features_extractor_class or self.default_extractor
        extractor_kwargs = dict(features_extractor_kwargs or {})
        if not normalize_images and issubclass(extractor_class, ImageExtractor):
            extractor_kwargs["normalized_image"] = True
        super().__init__(
            observation_space,
            action_space,
            extractor_class,
            extractor_kwargs,
            normalize_images=normalize_images,
            optimizer_class=optimizer_class,
            optimizer_kwargs=dict(optimizer_kwargs or {}),
        )
        if net_arch is None:
            net_arch = list(self.default_net_arch)
        if not isinstance(net_arch, (list, tuple)):
            raise ValueError(f"`net_arch` must be a list of layer widths, not {net_arch!r}")
        self.net_arch = [checks.integer("net_arch", width) for width in net_arch]
        n_quantiles = self.default_n_quantiles if n_quantiles is None else n_quantiles
        self.n_quantiles = checks.integer("n_quantiles", n_quantiles, high=MAX_QUANTILES)
        self.activation_fn = activation_fn
        self.head_options = {"dueling": checks.flag("dueling", dueling), "noisy": checks.flag("noisy", noisy)}

        self.quantile_net = self.make_quantile_net()
        self.quantile_net_target = self.make_quantile_net()
        self.quantile_net_target.load_state_dict(self.quantile_net.state_dict())
        self.quantile_net_target.set_training_mode(False)
        self.optimizer = make_optimizer(optimizer_class, self.value_parameters(), lr_schedule(1), self.optimizer_kwargs)

    @property
    def risk(self) -> RiskMeasure | None:
        """What the greedy action maximises, in acting and in the target; ``None`` is the mean."""
        return self.quantile_net.risk

    @risk.setter
    def risk(self, risk: RiskMeasure | None) -> None:
        if not (risk is None or isinstance(risk, RiskMeasure)):
            raise ValueError(f"`risk` must be None or a measure from sb3_fqf.risk, such as CVaR(0.25), not {risk!r}")
        self.quantile_net.risk = self.quantile_net_target.risk = risk

    @abstractmethod
    def make_quantile_net(self) -> DistributionalNetwork:
        """A new network with an extractor of its own."""

    def _network_arguments(self) -> dict[str, Any]:
        n_state_layers = max(len(self.net_arch) - 1, self.min_state_layers)
        return super()._get_constructor_parameters() | {
            "features_extractor": self.make_features_extractor(),
            "state_layers": self.net_arch[:n_state_layers],
            "head": {"hidden": next(iter(self.net_arch[n_state_layers:]), None), **self.head_options},
            "activation_fn": self.activation_fn,
            "n_quantiles": self.n_quantiles,
        }

    def value_parameters(self) -> list[nn.Parameter]:
        """What ``optimizer`` trains."""
        return list(self.quantile_net.parameters())

    @th.no_grad()
    def update_target(self, tau: float) -> None:
        """Move the target's weights a share ``tau`` of the way, and copy buffers such as batch-norm statistics."""
        online, target = self.quantile_net, self.quantile_net_target
        for source, destination in zip(online.parameters(), target.parameters(), strict=True):
            destination.lerp_(source, tau)
        for statistic, copy in zip(online.buffers(), target.buffers(), strict=True):
            copy.copy_(statistic)

    def predict(
        self,
        observation: np.ndarray | dict[str, np.ndarray],
        state: tuple[np.ndarray, ...] | None = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
        action_masks: ArrayLike | None = None,
    ) -> tuple[np.ndarray, tuple[np.ndarray, ...] | None]:
        """The greedy actions among those that ``action_masks`` allows. ``deterministic`` turns noisy layers off."""
        obs, masks, shape = self.read(observation, action_masks)
        return self.choose(obs, masks, deterministic).cpu().numpy().reshape(shape), state

    def read(
        self, observation: np.ndarray | dict[str, np.ndarray], action_masks: ArrayLike | None
    ) -> tuple[PyTorchObs, th.Tensor | None, tuple[int, ...]]:
        """The observations and their masks as batches of tensors, and the shape that their actions must have."""
        obs, is_batch = as_tensors(self, observation)
        first = next(iter(obs.values())) if isinstance(obs, dict) else obs
        masks = None if action_masks is None else checked_masks(action_masks, len(first), int(self.action_space.n))
        return obs, None if masks is None else th.as_tensor(masks, device=first.device), (len(first),) * is_batch

    @th.no_grad()
    def choose(self, obs: PyTorchObs, masks: th.Tensor | None, deterministic: bool) -> th.Tensor:
        """``predict``, on tensors."""
        self.set_training_mode(False)
        if masks is None:
            return self._predict(obs, deterministic)
        return self.quantile_net._predict(obs, deterministic, masks)

    def forward(self, obs: PyTorchObs, deterministic: bool = True) -> th.Tensor:
        return self._predict(obs, deterministic)

    def _predict(self, observation: PyTorchObs, deterministic: bool = True) -> th.Tensor:
        return self.quantile_net._predict(observation, deterministic)

    def set_training_mode(self, mode: bool) -> None:
        """Switch batch norm and dropout of the online network. The target always evaluates."""
        if mode != self.quantile_net.training:  # walking the modules at every step would slow small networks
            self.quantile_net.set_training_mode(mode)
        self.training = mode

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return super()._get_constructor_parameters() | {
            "lr_schedule": self._dummy_schedule,
            "n_quantiles": self.n_quantiles,
            "net_arch": self.net_arch,
            "activation_fn": self.activation_fn,
            "features_extractor_class": self.features_extractor_class,
            "features_extractor_kwargs": self.features_extractor_kwargs,
            "optimizer_class": self.optimizer_class,
            "optimizer_kwargs": self.optimizer_kwargs,
            **self.head_options,
        }


class ForImages(DistributionalPolicy):
    """The defaults of a ``CnnPolicy``."""

    default_extractor: ClassVar[type[BaseFeaturesExtractor]] = NatureConvolutions
    default_net_arch = (512,)
    min_state_layers = 0


class ForDicts(DistributionalPolicy):
    """The defaults of a ``MultiInputPolicy``."""

    default_extractor = CombinedExtractor


class QuantilePolicy(DistributionalPolicy):
    """A policy with a quantile function. It takes the arguments of :class:`DistributionalPolicy`, and this.

    :param n_cosines: the size of τ's cosine basis
    """

    #: A running mean square of the TD error of Q, which scales the loss on the mean.
    td_mean_square: th.Tensor

    def __init__(self, *args: Any, n_cosines: int = 64, **kwargs: Any) -> None:
        self.n_cosines = checks.integer("n_cosines", n_cosines, high=MAX_QUANTILES)
        super().__init__(*args, **kwargs)
        self.register_buffer("td_mean_square", th.zeros(()))

    def _network_arguments(self) -> dict[str, Any]:
        return super()._network_arguments() | {"n_cosines": self.n_cosines}

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return super()._get_constructor_parameters() | {"n_cosines": self.n_cosines}


class FQFPolicy(QuantilePolicy):
    """FQF's policy for vectors. It takes the arguments of :class:`QuantilePolicy`, and these.

    :param logit_bound: the bound on the fractions' logits; ``None`` leaves them free, as in the paper
    :param fraction_optimizer_class: the optimizer of the fraction proposal network
    :param fraction_optimizer_kwargs: its arguments, except the learning rate
    """

    quantile_net: FQFNetwork
    quantile_net_target: FQFNetwork

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Discrete,
        lr_schedule: Schedule,
        *args: Any,
        logit_bound: float | None = 1.5,
        fraction_optimizer_class: type[th.optim.Optimizer] = th.optim.Adam,
        fraction_optimizer_kwargs: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        self.logit_bound = None if logit_bound is None else checks.number("logit_bound", logit_bound, above=True)
        super().__init__(observation_space, action_space, lr_schedule, *args, **kwargs)

        # ∂W₁/∂τ is tiny when rewards are small, and Adam's usual epsilon would swamp it.
        defaults = {"eps": 1e-12} if fraction_optimizer_class is th.optim.Adam else {}
        self.fraction_optimizer_kwargs = defaults | (fraction_optimizer_kwargs or {})
        self.fraction_optimizer = make_optimizer(
            fraction_optimizer_class,
            self.quantile_net.fraction_proposal.parameters(),
            lr_schedule(1),
            self.fraction_optimizer_kwargs,
        )

    def make_quantile_net(self) -> FQFNetwork:
        return FQFNetwork(logit_bound=self.logit_bound, **self._network_arguments())

    def value_parameters(self) -> list[nn.Parameter]:
        fraction_parameters = set(self.quantile_net.fraction_proposal.parameters())
        return [parameter for parameter in super().value_parameters() if parameter not in fraction_parameters]

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return super()._get_constructor_parameters() | {
            "logit_bound": self.logit_bound,
            "fraction_optimizer_class": type(self.fraction_optimizer),
            "fraction_optimizer_kwargs": self.fraction_optimizer_kwargs,
        }


MlpPolicy = FQFPolicy


class CnnPolicy(ForImages, FQFPolicy):
    """FQF's policy for images. By default it is the paper's network."""


class MultiInputPolicy(ForDicts, FQFPolicy):
    """FQF's policy for ``Dict`` observations."""
