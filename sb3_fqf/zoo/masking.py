"""Zoo's evaluations and playback know no action masks, so they get a model that reads them itself."""

from types import SimpleNamespace
from typing import Any

from stable_baselines3.common import callbacks
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecEnv

from sb3_fqf.masks import respecting_masks


def install() -> None:
    """Mask the evaluations of training and of searches."""
    vars(callbacks)["evaluate_policy"] = _evaluate_policy


def _evaluate_policy(model: Any, env: VecEnv, *args: Any, **kwargs: Any) -> Any:
    return evaluate_policy(respecting_masks(model, env), env, *args, **kwargs)


def mask_playback(script: dict[str, Any]) -> None:
    """In the variables of ``enjoy`` or ``record_video``, which make ``env`` before they load the model."""
    name = script["args"].algo
    algorithm = script["ALGOS"][name]

    def load(*args: Any, **kwargs: Any) -> Any:
        return respecting_masks(algorithm.load(*args, **kwargs), script["env"])

    script["ALGOS"] = script["ALGOS"] | {name: SimpleNamespace(load=load)}
