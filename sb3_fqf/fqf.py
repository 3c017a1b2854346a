"""FQF: Yang et al., "Fully Parameterized Quantile Function for Distributional Reinforcement Learning" (2019)."""

import math
from typing import Any, ClassVar

import torch as th
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import PyTorchObs
from torch.nn import functional as F

from sb3_fqf import checks
from sb3_fqf.distribution import Atoms
from sb3_fqf.learning import Loss
from sb3_fqf.losses import entropy, fraction_loss
from sb3_fqf.policies import CnnPolicy, FQFPolicy, MlpPolicy, MultiInputPolicy
from sb3_fqf.regression import QuantileRegression
from sb3_fqf.signatures import extends_signature


class FQF(QuantileRegression):
    """Fully Parameterized Quantile Function (arXiv:1911.02140).

    It takes the arguments of :class:`~sb3_fqf.regression.QuantileRegression`, which begin with QRDQN's, and these.

    :param fraction_lr_scale: the fractions' learning rate, as a multiple of ``learning_rate``; the paper's is 5e-5
    :param fraction_entropy_coef: the weight of a bonus on the fractions' entropy
    :param boundary_share: the share of each batch on which F⁻¹ is also read at the boundaries τᵢ, to train the
        fractions. The paper's is 1. By default it is 8/N, kept between 0.25 and 1.
    :param train_boundaries: give those values a quantile loss too; the paper does not
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {
        "MlpPolicy": MlpPolicy,
        "CnnPolicy": CnnPolicy,
        "MultiInputPolicy": MultiInputPolicy,
    }
    policy: FQFPolicy
    _update_settings = (
        *QuantileRegression._update_settings,
        *("fraction_entropy_coef", "boundary_share", "train_boundaries"),
    )

    @extends_signature(QuantileRegression.__init__)
    def __init__(
        self,
        *args: Any,
        fraction_lr_scale: float = 0.2,
        fraction_entropy_coef: float = 0.0,
        boundary_share: float | None = None,
        train_boundaries: bool = True,
        **kwargs: Any,
    ) -> None:
        self.fraction_lr_scale = fraction_lr_scale
        self.fraction_entropy_coef = fraction_entropy_coef
        self.boundary_share = boundary_share
        self.train_boundaries = train_boundaries
        super().__init__(*args, **kwargs)

    def _loss(self, obs: PyTorchObs, actions: th.Tensor, target: Atoms) -> Loss:
        net, batch = self.policy.quantile_net, len(actions)
        # The more midpoints there are, the closer each boundary is to one, and the less training it needs of its own.
        part = math.ceil(batch * (self.boundary_share or min(max(8 / self.n_quantiles, 0.25), 1)))

        def with_part(rows: th.Tensor) -> th.Tensor:
            return th.cat([rows, rows[:part]])

        # Propose fractions. One pass reads F⁻¹ at their midpoints and, for part of the batch, at their boundaries.
        features = net.encode(obs)
        probs, boundaries, midpoints = net.fraction_proposal(features)
        taus = th.cat([midpoints.detach(), F.pad(boundaries.detach()[:part], (0, 1))])  # N − 1 boundaries and a filler
        quantiles = self._quantiles(with_part(features), taus, with_part(actions))
        at_midpoints, at_boundaries = quantiles.detach()[:batch], quantiles.detach()[batch:, :-1]
        q = Atoms(at_midpoints, probs.detach()).mean()

        # Regress F⁻¹ on the target, wherever it was read.
        losses = self._regression_losses(quantiles, taus, Atoms(*map(with_part, target)), with_part(q))
        value_losses = midpoint_losses = losses[:batch].sum(dim=1)
        if self.train_boundaries:
            value_losses = midpoint_losses + F.pad(losses[batch:, :-1].sum(dim=1), (0, batch - part))

        # Move the fractions down the gradient of W₁, by Proposition 1.
        proposal_loss = fraction_loss(boundaries[:part], at_midpoints[:part], at_boundaries).mean()
        mean_entropy = entropy(probs if self.fraction_entropy_coef else probs.detach()).mean()
        if self.fraction_entropy_coef:
            proposal_loss = proposal_loss - self.fraction_entropy_coef * mean_entropy

        statistics = {
            "fraction_loss": proposal_loss.detach(),
            "mean_q": q.mean(),
            "fraction_entropy": mean_entropy.detach(),
            "fraction_max_prob": probs.detach().amax(dim=1).mean(),
            "crossed_quantiles": (at_midpoints.diff() < 0).sum() / max(batch * (self.n_quantiles - 1), 1),
        }
        return Loss(value_losses, midpoint_losses, statistics, proposal_loss)

    def _check_arguments(self) -> None:
        super()._check_arguments()
        self.fraction_lr_scale = checks.number("fraction_lr_scale", self.fraction_lr_scale)
        self.fraction_entropy_coef = checks.number("fraction_entropy_coef", self.fraction_entropy_coef)
        if self.boundary_share is not None:
            self.boundary_share = checks.number("boundary_share", self.boundary_share, high=1, above=True)
        self.train_boundaries = checks.flag("train_boundaries", self.train_boundaries)

    def _optimizers(self) -> dict[th.optim.Optimizer, float]:
        return super()._optimizers() | {self.policy.fraction_optimizer: self.fraction_lr_scale}

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        state_dicts, variables = super()._get_torch_save_params()
        return [*state_dicts, "policy.fraction_optimizer"], variables
