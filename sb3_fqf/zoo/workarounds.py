"""The patches that mend faults of RL Zoo 2.9.2, each with its fault."""

from typing import Any

import rl_zoo3.load_from_hub
from huggingface_hub.errors import RemoteEntryNotFoundError
from huggingface_sb3.push_to_hub import _generate_metadata
from rl_zoo3.exp_manager import ExperimentManager

from sb3_fqf.zoo import hyperparameters

_read_hyperparameters = ExperimentManager.read_hyperparameters


def apply() -> None:
    """Patch Zoo. Doing so twice changes nothing more."""
    # `rl_zoo3.push_to_hub` imports a function that has been renamed, and that returned a dict.
    _generate_metadata.__globals__["generate_metadata"] = lambda *args: _generate_metadata(*args).to_dict()
    # `load_from_hub` expects another library's error when a model has no normalisation file.
    vars(rl_zoo3.load_from_hub)["HTTPError"] = RemoteEntryNotFoundError
    ExperimentManager.read_hyperparameters = read_hyperparameters  # type: ignore[method-assign,assignment]


def read_hyperparameters(manager: ExperimentManager) -> tuple[dict[str, Any], dict[str, Any]]:
    # Zoo looks for every algorithm's file in its own folder.
    manager.config = hyperparameters.locate(manager.config)
    # Zoo ignores `--trial-id 0`, and any id without its study.
    if manager.trial_id is not None:
        if not (manager.storage and manager.study_name):
            raise ValueError("--trial-id needs --storage and --study-name")
        trial = manager.load_trial(manager.storage, manager.study_name, manager.trial_id)
        manager.custom_hyperparams, manager.trial_id = trial | (manager.custom_hyperparams or {}), None
    try:
        _, saved = _read_hyperparameters(manager)
    except (AttributeError, KeyError, TypeError) as error:
        raise ValueError(f"{manager.config} has no usable entry for {manager.env_name.gym_id} ({error!r})") from error
    # YAML reads `1e6` as text, and Zoo meets a misspelt name only after it has made the run's folder.
    saved.update(hyperparameters.with_numbers(saved))
    hyperparameters.check_names(saved, manager.algo, needs_n_timesteps=manager.n_timesteps <= 0)
    saved.setdefault("n_timesteps", manager.n_timesteps)
    spread_env_kwargs(manager, saved)
    return dict(saved), saved


def spread_env_kwargs(manager: ExperimentManager, saved: dict[str, Any]) -> None:
    """In Zoo, a config's ``env_kwargs`` reach neither the evaluation, ``record_video`` nor ``push_to_hub``."""
    env_kwargs = saved.get("env_kwargs") or manager.env_kwargs
    # `ALE/...-v5` skips 4 frames itself, so SB3's wrapper would make that 16.
    skips_twice = manager.env_name.gym_id.startswith("ALE/") and "AtariWrapper" in str(saved.get("env_wrapper"))
    base = {"frameskip": 1} if skips_twice and hyperparameters.is_ours(manager.algo) else {}
    if base or env_kwargs:
        manager.env_kwargs = manager.args.env_kwargs = saved["env_kwargs"] = base | env_kwargs
        manager.eval_env_kwargs = base | (manager._eval_env_kwargs_args or env_kwargs)
