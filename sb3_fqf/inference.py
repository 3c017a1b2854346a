"""Reading return distributions from a trained model."""

import numpy as np
import torch as th
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import PyTorchObs

from sb3_fqf import checks
from sb3_fqf.distribution import ReturnDistribution
from sb3_fqf.networks import DistributionalNetwork


@th.no_grad()
def predict_distribution(
    model: BaseAlgorithm | BasePolicy, observation: np.ndarray | dict[str, np.ndarray]
) -> ReturnDistribution:
    """Each action's return distribution, from a model or policy of this package or from sb3-contrib's QRDQN.

    :param observation: anything that ``model.predict`` takes
    :return: distributions of shape ``(n_envs, n_actions)``; one observation drops the first axis
    """
    network = getattr(model, "quantile_net", None)
    if not isinstance(network, BasePolicy):
        raise TypeError(f"{type(model).__name__} learns no return distribution")
    obs, is_batch = as_tensors(network, observation)
    if not checks.all_finite(observation):
        raise ValueError("The observation holds a NaN or an infinity")
    network.set_training_mode(False)
    if isinstance(network, DistributionalNetwork):
        distribution = ReturnDistribution(*(tensor.cpu().numpy() for tensor in network.atoms(obs)))
    else:
        distribution = ReturnDistribution(network(obs).transpose(1, 2).cpu().numpy())
    return distribution if is_batch else distribution[0]


def as_tensors(policy: BasePolicy, observation: np.ndarray | dict[str, np.ndarray]) -> tuple[PyTorchObs, bool]:
    """The observation as a batch of tensors, and whether it was a batch already."""
    if isinstance(observation, tuple) and isinstance(observation[-1], dict):
        raise ValueError("The observation is Gymnasium's `(obs, info)` pair. Pass only `obs`.")
    return policy.obs_to_tensor(observation)
