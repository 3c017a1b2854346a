"""The config key ``atari_vec_env``, with which any algorithm in Zoo plays in :func:`make_atari_vec_env`.

Zoo hands a vector environment's class a list of functions that would make the single ones. Ours only counts them.
"""

import copy
import inspect
from collections.abc import Callable
from typing import Any

import rl_zoo3.enjoy
import rl_zoo3.utils
from rl_zoo3.exp_manager import ExperimentManager
from stable_baselines3.common.vec_env import VecEnv

from sb3_fqf import checks
from sb3_fqf.atari import make_atari_vec_env

KEY = "atari_vec_env"
#: What the native environment does itself, or has no single environments for.
_EXCLUDED_KEYS = ("env_wrapper", "frame_stack", "monitor_kwargs")

_preprocess_hyperparams = ExperimentManager._preprocess_hyperparams
_create_envs = ExperimentManager.create_envs
_create_test_env = rl_zoo3.utils.create_test_env


def install() -> None:
    """Teach Zoo the key. A config without it is treated as before."""
    ExperimentManager._preprocess_hyperparams = preprocess_hyperparams  # type: ignore[method-assign,assignment]
    ExperimentManager.create_envs = create_envs  # type: ignore[method-assign,assignment]
    for module in (rl_zoo3, rl_zoo3.utils, rl_zoo3.enjoy):
        vars(module)["create_test_env"] = create_test_env


def _is_chosen(hyperparams: dict[str, Any]) -> bool:
    is_chosen = checks.flag(KEY, hyperparams.get(KEY, False))
    for name in _EXCLUDED_KEYS:
        if is_chosen and hyperparams.get(name):
            raise ValueError(f"`{KEY}` does its own preprocessing. To use `{name}`, set {KEY}:False.")
    return is_chosen


def _vec_env_class(env_id: str, arguments: dict[str, Any]) -> Callable[..., VecEnv]:
    return lambda makers: make_atari_vec_env(env_id, len(makers), **arguments)


def preprocess_hyperparams(manager: ExperimentManager, hyperparams: dict[str, Any]) -> Any:
    vars(manager)[KEY] = _is_chosen(hyperparams)
    return _preprocess_hyperparams(manager, {name: value for name, value in hyperparams.items() if name != KEY})


def create_envs(manager: ExperimentManager, n_envs: int, eval_env: bool = False, no_log: bool = False) -> VecEnv:
    if getattr(manager, KEY, False):
        arguments = {"evaluation": eval_env, "monitor_dir": None if eval_env or no_log else manager.save_path}
        arguments |= manager.eval_env_kwargs if eval_env else manager.env_kwargs
        manager = copy.copy(manager)  # a search's threads share it
        vars(manager)["vec_env_class"] = _vec_env_class(manager.env_name.gym_id, arguments)
    return _create_envs(manager, n_envs, eval_env, no_log)


def create_test_env(*args: Any, **kwargs: Any) -> VecEnv:
    call = inspect.signature(_create_test_env).bind(*args, **kwargs)
    call.apply_defaults()
    given = call.arguments
    if _is_chosen(given["hyperparams"] or {}):
        render_mode = "human" if given["should_render"] else None
        arguments = {"evaluation": True, "monitor_dir": given["log_dir"], "render_mode": render_mode}
        given["vec_env_cls"] = _vec_env_class(given["env_id"], arguments | (given["env_kwargs"] or {}))
    return _create_test_env(**given)
