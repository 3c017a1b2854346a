"""FQF (Fully Parameterized Quantile Function) for Stable-Baselines3."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sb3_fqf.c51 import C51 as C51
    from sb3_fqf.checkpoints import learn_resumably as learn_resumably
    from sb3_fqf.distribution import ReturnDistribution as ReturnDistribution
    from sb3_fqf.fqf import FQF as FQF
    from sb3_fqf.inference import predict_distribution as predict_distribution
    from sb3_fqf.iqn import IQN as IQN
    from sb3_fqf.policies import CnnPolicy as CnnPolicy
    from sb3_fqf.policies import MlpPolicy as MlpPolicy
    from sb3_fqf.policies import MultiInputPolicy as MultiInputPolicy
    from sb3_fqf.replay import CompactReplayBuffer as CompactReplayBuffer

__version__ = "0.6.1"

# Each name is imported on first use, so that `sb3-fqf --help` does not wait for PyTorch.
_MODULES = {
    "C51": "c51",
    "FQF": "fqf",
    "IQN": "iqn",
    "CnnPolicy": "policies",
    "CompactReplayBuffer": "replay",
    "MlpPolicy": "policies",
    "MultiInputPolicy": "policies",
    "ReturnDistribution": "distribution",
    "learn_resumably": "checkpoints",
    "predict_distribution": "inference",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted([*globals(), *__all__])
