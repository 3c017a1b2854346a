"""IQN: Dabney et al., "Implicit Quantile Networks for Distributional Reinforcement Learning" (2018)."""

from typing import ClassVar

import torch as th
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import PyTorchObs

from sb3_fqf.distribution import Atoms
from sb3_fqf.learning import Loss
from sb3_fqf.networks import QuantileNetwork
from sb3_fqf.policies import ForDicts, ForImages, QuantilePolicy
from sb3_fqf.regression import QuantileRegression


class IQNNetwork(QuantileNetwork):
    """F⁻¹ at N equally likely fractions: random ones in learning, and evenly spaced ones in acting."""

    def atoms(self, obs: PyTorchObs) -> Atoms:
        features = self.encode(obs)
        midpoints = (th.arange(self.n_quantiles, device=features.device) + 0.5) / self.n_quantiles
        return self._atoms_at(features, midpoints.expand(features.shape[0], -1))

    def target_atoms(self, obs: PyTorchObs) -> Atoms:
        features = self.encode(obs)
        return self._atoms_at(features, self.random_fractions(features))

    def random_fractions(self, features: th.Tensor) -> th.Tensor:
        """τ ~ U(0, 1), ``(batch, N)``, with one in each Nth of the range so that their mean value is close to Q."""
        offsets = th.rand(features.shape[0], self.n_quantiles, device=features.device)
        return (th.arange(self.n_quantiles, device=features.device) + offsets) / self.n_quantiles

    def _atoms_at(self, features: th.Tensor, taus: th.Tensor) -> Atoms:
        values = self.head(features, taus)
        return Atoms(values, th.full_like(values, 1 / self.n_quantiles))


class IQNPolicy(QuantilePolicy):
    """IQN's policy for vectors."""

    quantile_net: IQNNetwork

    def make_quantile_net(self) -> IQNNetwork:
        return IQNNetwork(**self._network_arguments())


class IQNCnnPolicy(ForImages, IQNPolicy):
    """IQN's policy for images. By default it is the paper's network."""


class IQNMultiInputPolicy(ForDicts, IQNPolicy):
    """IQN's policy for ``Dict`` observations."""


class IQN(QuantileRegression):
    """Implicit Quantile Network (arXiv:1806.06923). It takes the arguments of :class:`QuantileRegression`."""

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {
        "MlpPolicy": IQNPolicy,
        "CnnPolicy": IQNCnnPolicy,
        "MultiInputPolicy": IQNMultiInputPolicy,
    }
    policy: IQNPolicy

    def _loss(self, obs: PyTorchObs, actions: th.Tensor, target: Atoms) -> Loss:
        net = self.policy.quantile_net
        features = net.encode(obs)
        taus = net.random_fractions(features)
        quantiles = self._quantiles(features, taus, actions)
        q = quantiles.detach().mean(dim=1)
        losses = self._regression_losses(quantiles, taus, target, q).sum(dim=1)
        return Loss(losses, losses, {"mean_q": q.mean()})
