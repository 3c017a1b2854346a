"""FQF (Fully Parameterized Quantile Function) for Stable-Baselines3."""

from importlib.metadata import version

from sb3_fqf.distribution import ReturnDistribution
from sb3_fqf.fqf import FQF
from sb3_fqf.inference import predict_distribution
from sb3_fqf.policies import CnnPolicy, MlpPolicy, MultiInputPolicy
from sb3_fqf.replay import CompactReplayBuffer

__version__ = version("sb3_fqf")
__all__ = [
    "FQF",
    "CnnPolicy",
    "CompactReplayBuffer",
    "MlpPolicy",
    "MultiInputPolicy",
    "ReturnDistribution",
    "predict_distribution",
]
