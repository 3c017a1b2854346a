"""FQF: Yang et al., "Fully Parameterized Quantile Function for Distributional Reinforcement Learning" (2019)."""

import math
from typing import Any, ClassVar, Literal

import torch as th
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import PyTorchObs
from torch.nn import functional as F

from sb3_fqf import checks
from sb3_fqf.base import DistributionalDQN, Statistics
from sb3_fqf.distribution import Atoms, at_actions
from sb3_fqf.losses import entropy, fraction_loss, mean_loss, quantile_loss, tail_weights
from sb3_fqf.policies import CnnPolicy, FQFPolicy, MlpPolicy, MultiInputPolicy
from sb3_fqf.signatures import extends_signature

# More than this adds enough noise to blur Proposition 1.
_MEAN_LOSS_WEIGHT = 0.2
_TD_SCALE_RATE = 0.01


class FQF(DistributionalDQN):
    """Fully Parameterized Quantile Function (arXiv:1911.02140).

    It takes the arguments of :class:`~sb3_fqf.base.DistributionalDQN`, which are QRDQN's, and these.

    :param kappa: the threshold of the quantile Huber loss; the paper's is 1. The default, ``"auto"``, is κ = 0 with
        more weight on the tails and a squared loss on the mean, which is calibrated at any reward scale.
    :param fraction_lr_scale: the fractions' learning rate, as a multiple of ``learning_rate``; the paper's is 5e-5
    :param fraction_entropy_coef: the weight of a bonus on the fractions' entropy
    :param boundary_share: the share of each batch on which F⁻¹ is also read at the boundaries τᵢ, to train the
        fractions. By default it is 1, as in the paper, but 0.25 for ``CnnPolicy``, whose head is costly.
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
        fraction_lr_scale: float = 0.2,
        fraction_entropy_coef: float = 0.0,
        boundary_share: float | None = None,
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

        assert self.boundary_share is not None
        batch, part = len(actions), math.ceil(self.boundary_share * len(actions))

        def with_part(rows: th.Tensor) -> th.Tensor:
            return th.cat([rows, rows[:part]])

        # Propose fractions. One pass reads F⁻¹ at the midpoints and, for Proposition 1, at part of the boundaries.
        features = net.encode(obs)
        probs, boundaries, midpoints = net.fraction_proposal(features)
        taus = th.cat([midpoints.detach(), F.pad(boundaries[:part].detach(), (0, 1))])
        quantiles = at_actions(net.quantile_function(with_part(features), taus), with_part(actions))
        at_midpoints, at_boundaries = quantiles.detach()[:batch], quantiles.detach()[batch:, :-1]
        q = Atoms(at_midpoints, probs.detach()).mean()

        # Regress F⁻¹ on the target, wherever it was read.
        targets = Atoms(*map(with_part, target))
        if self.kappa == "auto":
            errors = target.mean() - q
            error_scale = self.policy.td_mean_square.lerp_(errors.square().mean(), _TD_SCALE_RATE).sqrt()
            losses = tail_weights(taus) * quantile_loss(quantiles, taus, targets, kappa=0)
            losses = losses + _MEAN_LOSS_WEIGHT * mean_loss(quantiles, with_part(errors), error_scale)
        else:
            losses = quantile_loss(quantiles, taus, targets, self.kappa)
        is_trained = th.ones_like(taus)
        is_trained[batch:, -1 if self.train_boundaries else 0 :] = 0  # the last column of boundaries is padding
        value_loss = (is_trained * losses).sum() / batch

        # Move the fractions down the gradient of W₁.
        proposal_loss = fraction_loss(boundaries[:part], at_midpoints[:part], at_boundaries).mean()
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

    def _check_arguments(self) -> None:
        super()._check_arguments()
        if self.kappa != "auto":
            self.kappa = checks.number("kappa", self.kappa)
        self.fraction_lr_scale = checks.number("fraction_lr_scale", self.fraction_lr_scale)
        self.fraction_entropy_coef = checks.number("fraction_entropy_coef", self.fraction_entropy_coef)
        if self.boundary_share is None:
            self.boundary_share = 0.25 if issubclass(self.policy_class, CnnPolicy) else 1.0
        self.boundary_share = checks.number("boundary_share", self.boundary_share, high=1, above=True)
        if not isinstance(self.train_boundaries, bool):
            raise ValueError(f"`train_boundaries` must be True or False, not {self.train_boundaries!r}")

    def _optimizers(self) -> dict[th.optim.Optimizer, float]:
        return super()._optimizers() | {self.policy.fraction_optimizer: self.fraction_lr_scale}

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        state_dicts, variables = super()._get_torch_save_params()
        return [*state_dicts, "policy.fraction_optimizer"], variables
