"""Finding and checking hyperparameter files."""

import difflib
import inspect
import re
from pathlib import Path
from typing import Any

from rl_zoo3 import ALGOS

from sb3_fqf.base import DistributionalDQN
from sb3_fqf.zoo import HYPERPARAMS, atari

#: What Zoo itself reads from a config, and does not pass to the algorithm.
_ZOO_NAMES = (
    *("n_timesteps", "n_envs", "normalize", "frame_stack", "env_wrapper", "vec_env_wrapper", "callback"),
    *("env_kwargs", "monitor_kwargs", "noise_type", "noise_std"),
)
_SET_BY_FLAGS = {
    "env": "--env",
    "seed": "--seed",
    "device": "--device",
    "verbose": "--verbose",
    "tensorboard_log": "-tb",
}


def is_ours(algo: str) -> bool:
    """Whether this name in Zoo stands for an algorithm of this package."""
    return issubclass(ALGOS[algo], DistributionalDQN)


def locate(config: str) -> str:
    """``config``, or the file of that name in this package if it is a bare name or Zoo's own folder lacks it."""
    path = Path(config)
    may_be_ours = config == path.name or path.parent.parts[-2:] == ("rl_zoo3", "hyperparams")
    return (
        str(HYPERPARAMS / path.name)
        if may_be_ours and not path.exists() and (HYPERPARAMS / path.name).exists()
        else config
    )


def with_numbers(value: Any) -> Any:
    """Nested settings, with text such as ``1e6`` or ``5e-5`` read as the number it spells."""
    if isinstance(value, dict):
        return {key: with_numbers(item) for key, item in value.items()}
    if isinstance(value, list):
        return [with_numbers(item) for item in value]
    if isinstance(value, str) and re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+", value):
        return int(float(value)) if float(value).is_integer() else float(value)
    return value


def check_names(hyperparameters: dict[str, Any], algo: str, needs_n_timesteps: bool) -> None:
    """Refuse a name that neither Zoo nor the algorithm knows, and the lack of one that they need."""
    parameters = inspect.signature(ALGOS[algo]).parameters
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    known = [*parameters, *_ZOO_NAMES, atari.KEY]
    for name in hyperparameters:
        if name in _SET_BY_FLAGS:
            raise ValueError(f"`{name}` is not a hyperparameter in Zoo: set it with {_SET_BY_FLAGS[name]}")
        if name not in known and not takes_any:
            hints = [f" Did you mean `{each}`?" for each in difflib.get_close_matches(str(name), known, n=1)]
            raise ValueError(f"{algo} has no hyperparameter `{name}`.{''.join(hints)}")
    for name in ("policy", "n_timesteps") if needs_n_timesteps else ("policy",):
        if name not in hyperparameters:
            raise ValueError(f"The hyperparameters lack `{name}`")
    rate = hyperparameters.get("learning_rate")
    if isinstance(rate, str) and not re.fullmatch(r"lin_[\d.eE+-]+", rate):
        raise ValueError(f"`learning_rate` must be a number, or lin_ and a number for a linear decay, not {rate!r}")
