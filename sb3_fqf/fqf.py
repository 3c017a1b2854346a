"""FQF: Yang et al., "Fully Parameterized Quantile Function for Distributional Reinforcement Learning" (2019)."""

import math
import os
from typing import Any, ClassVar, Literal

import torch as th
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import PyTorchObs

from sb3_fqf import checks
from sb3_fqf.base import DistributionalDQN, Statistics
from sb3_fqf.distribution import Atoms, at_actions
from sb3_fqf.losses import entropy, fraction_loss, mean_loss, quantile_loss
from sb3_fqf.policies import CnnPolicy, FQFPolicy, MlpPolicy, MultiInputPolicy
from sb3_fqf.signatures import extends_signature

_MEAN_LOSS_WEIGHT = float(os.environ.get("MW", 0.5))
_TD_SCALE_RATE = 0.01


class FQF(DistributionalDQN):
    """Fully Parameterized Quantile Function (arXiv:1911.02140).

    It takes the arguments of :class:`~sb3_fqf.base.DistributionalDQN`, which are QRDQN's, and these.

    :param kappa: the threshold of the quantile Huber loss; the paper's is 1. The default, ``"auto"``, is κ = 0 with a
        squared loss on the mean, which is calibrated at any reward scale.
    :param fraction_lr_scale: the fractions' learning rate, as a multiple of ``learning_rate``; the paper's is 5e-5
    :param fraction_entropy_coef: the weight of a bonus on the fractions' entropy
    :param boundary_share: the share of each batch on which F⁻¹ is also read at the boundaries τᵢ, to train the
        fractions; the paper's is 1
    :param train_boundaries: give those values a quantile loss too; the paper does not
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {
        "MlpPolicy": MlpPolicy,
        "CnnPolicy": CnnPolicy,
        "MultiInputPolicy": MultiInputPolicy,
    }
    policy_base = FQFPolicy
    policy: FQFPolicy

    @extends_signature(DistributionalDQN.__init__)
    def __init__(
        self,
        *args: Any,
        kappa: float | Literal["auto"] = "auto",
        fraction_lr_scale: float = 0.1,
        fraction_entropy_coef: float = 0.0,
        boundary_share: float = 0.25,
        train_boundaries: bool = True,
        **kwargs: Any,
    ) -> None:
        self.kappa = kappa
        self.fraction_lr_scale = fraction_lr_scale
        self.fraction_entropy_coef = fraction_entropy_coef
        self.boundary_share = boundary_share
        self.train_boundaries = train_boundaries
        super().__init__(*args, **kwargs)

    def _loss(self, obs: PyTorchObs, actions: th.Tensor, target: Atoms) -> tuple[th.Tensor, Statistics]:
        net = self.policy.quantile_net
        kappa = 0.0 if self.kappa == "auto" else self.kappa

        # Propose fractions, and regress F⁻¹ at their midpoints on the target.
        features = net.encode(obs)
        probs, boundaries, midpoints = net.fraction_proposal(features)
        at_midpoints = at_actions(net.quantile_function(features, midpoints), actions)
        value_loss = quantile_loss(at_midpoints, midpoints, target, kappa).mean()
        q = Atoms(at_midpoints, probs.detach()).mean()
        if self.kappa == "auto":
            value_loss = value_loss + self._mean_loss(target.mean() - q)

        # Proposition 1 also reads F⁻¹ at the boundaries, so train it there. Part of the batch is enough for both.
        part = slice(math.ceil(self.boundary_share * len(actions)))
        boundaries = boundaries[part]
        with th.set_grad_enabled(self.train_boundaries):
            at_boundaries = at_actions(net.quantile_function(features[part], boundaries), actions[part])
        if self.train_boundaries:
            part_target = Atoms(target.values[part], target.probs[part])
            value_loss = value_loss + quantile_loss(at_boundaries, boundaries, part_target, kappa).sum() / len(actions)

        # Move the fractions down the gradient of W₁.
        proposal_loss = fraction_loss(boundaries, at_midpoints[part], at_boundaries).mean()
        mean_entropy = entropy(probs).mean()
        if self.fraction_entropy_coef:
            proposal_loss = proposal_loss - self.fraction_entropy_coef * mean_entropy

        with th.no_grad():
            statistics = {
                "loss": value_loss,
                "fraction_loss": proposal_loss,
                "mean_q": q.mean(),
                "fraction_entropy": mean_entropy,
                "fraction_max_prob": probs.amax(dim=1).mean(),
                "crossed_quantiles": (at_midpoints.diff() < 0).sum() / max(at_midpoints[:, 1:].numel(), 1),
            }
        # The two losses share no weights, so one backward pass serves both.
        return value_loss + proposal_loss, statistics

    def _mean_loss(self, errors: th.Tensor) -> th.Tensor:
        """Quantile regression at κ = 0 sees only the sign of an error. This term restores its size."""
        mean_square = self.policy.td_mean_square.lerp_(errors.detach().square().mean(), _TD_SCALE_RATE)
        return _MEAN_LOSS_WEIGHT * self.n_quantiles * mean_loss(errors, mean_square.sqrt()).mean()

    def _check_arguments(self) -> None:
        super()._check_arguments()
        if self.kappa != "auto":
            self.kappa = checks.number("kappa", self.kappa)
        self.fraction_lr_scale = checks.number("fraction_lr_scale", self.fraction_lr_scale)
        self.fraction_entropy_coef = checks.number("fraction_entropy_coef", self.fraction_entropy_coef)
        self.boundary_share = checks.number("boundary_share", self.boundary_share, high=1, above=True)
        if not isinstance(self.train_boundaries, bool):
            raise ValueError(f"`train_boundaries` must be True or False, not {self.train_boundaries!r}")

    def _optimizers(self) -> dict[th.optim.Optimizer, float]:
        return super()._optimizers() | {self.policy.fraction_optimizer: self.fraction_lr_scale}

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        state_dicts, variables = super()._get_torch_save_params()
        return [*state_dicts, "policy.fraction_optimizer"], variables
