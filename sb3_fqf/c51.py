"""C51: Bellemare et al., "A Distributional Perspective on Reinforcement Learning" (2017)."""

import math
from typing import Any, ClassVar

import numpy as np
import torch as th
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import PyTorchObs

from sb3_fqf import checks
from sb3_fqf.base import DistributionalDQN
from sb3_fqf.distribution import Atoms, at_actions
from sb3_fqf.layers import Head
from sb3_fqf.learning import Loss
from sb3_fqf.losses import entropy, project
from sb3_fqf.networks import DistributionalNetwork
from sb3_fqf.policies import MAX_QUANTILES, DistributionalPolicy, ForDicts, ForImages
from sb3_fqf.return_range import ReturnRange
from sb3_fqf.signatures import extends_signature


class C51Network(DistributionalNetwork):
    """A softmax over N evenly spaced returns, for each action."""

    shares_probs = False
    support: th.Tensor

    def __init__(self, *, v_min: float, v_max: float, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._arguments |= {"v_min": v_min, "v_max": v_max}
        self.register_buffer("support", th.linspace(v_min, v_max, self.n_quantiles))
        self.head = Head(n_outputs=self.n_quantiles, **self._head_arguments)

    def logits(self, obs: PyTorchObs) -> th.Tensor:
        """``(batch, n_actions, N)``."""
        return self.head(self.encode(obs))

    def atoms(self, obs: PyTorchObs) -> Atoms:
        probs = self.logits(obs).softmax(dim=-1)
        return Atoms(self.support.expand_as(probs), probs)


class C51Policy(DistributionalPolicy):
    """C51's policy for vectors. ``n_quantiles`` is the number of atoms, and the algorithm passes on its range."""

    default_n_quantiles = 51
    quantile_net: C51Network

    def __init__(self, *args: Any, v_min: float = -10, v_max: float = 10, **kwargs: Any) -> None:
        self.v_min, self.v_max = v_min, v_max
        super().__init__(*args, **kwargs)
        checks.integer("n_quantiles", self.n_quantiles, low=2, high=MAX_QUANTILES)

    def make_quantile_net(self) -> C51Network:
        return C51Network(v_min=self.v_min, v_max=self.v_max, **self._network_arguments())

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return super()._get_constructor_parameters() | {"v_min": self.v_min, "v_max": self.v_max}


class C51CnnPolicy(ForImages, C51Policy):
    """C51's policy for images. By default it is the paper's network."""


class C51MultiInputPolicy(ForDicts, C51Policy):
    """C51's policy for ``Dict`` observations."""


class C51(DistributionalDQN):
    """Categorical DQN (arXiv:1707.06887). It warns when training meets a return outside its range.

    It takes the arguments of :class:`~sb3_fqf.base.DistributionalDQN`, and these.

    :param v_min: the lowest discounted return that it can represent
    :param v_max: the highest
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {
        "MlpPolicy": C51Policy,
        "CnnPolicy": C51CnnPolicy,
        "MultiInputPolicy": C51MultiInputPolicy,
    }
    policy: C51Policy

    @extends_signature(DistributionalDQN.__init__)
    def __init__(self, *args: Any, v_min: float = -10, v_max: float = 10, **kwargs: Any) -> None:
        self.v_min, self.v_max = v_min, v_max
        super().__init__(*args, **kwargs)

    def _loss(self, obs: PyTorchObs, actions: th.Tensor, target: Atoms) -> Loss:
        support = self.policy.quantile_net.support
        log_probs = at_actions(self.policy.quantile_net.logits(obs), actions).log_softmax(dim=1)
        projected = project(target, support)
        cross_entropy = -(projected * log_probs).sum(dim=1)

        is_outside = (target.values < support[0]) | (target.values > support[-1])
        statistics = {
            "mean_q": Atoms(support, log_probs.detach().exp()).mean().mean(),
            "clipped_mass": (target.probs * is_outside).sum(dim=1).mean(),
        }
        return Loss(cross_entropy, cross_entropy - entropy(projected), statistics)

    def _check_arguments(self) -> None:
        super()._check_arguments()
        if misplaced := self.policy_kwargs.keys() & {"v_min", "v_max"}:
            raise ValueError(f"`{min(misplaced)}` is an argument of C51, not a key of `policy_kwargs`")
        self.v_min = checks.number("v_min", self.v_min, low=-math.inf)
        self.v_max = checks.number("v_max", self.v_max, low=self.v_min, above=True)

    def _policy_arguments(self) -> dict[str, Any]:
        return super()._policy_arguments() | {"v_min": self.v_min, "v_max": self.v_max}

    def _setup_learn(self, *args: Any, **kwargs: Any) -> Any:
        self._range = ReturnRange(self.v_min, self.v_max, self.gamma, self.n_envs)
        return super()._setup_learn(*args, **kwargs)

    def _store_transition(
        self, buffer: Any, action: Any, new_obs: Any, reward: np.ndarray, dones: np.ndarray, infos: Any
    ) -> None:
        super()._store_transition(buffer, action, new_obs, reward, dones, infos)
        self._range.watch(reward, dones, infos)

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_range"]
