"""The search space for Optuna.

It leaves `policy_kwargs` alone, because Zoo would put a sampled one in the place of the config's, extractor and all.
"""

from typing import Any

import optuna


def sample(trial: optuna.Trial, n_actions: int, n_envs: int, additional_args: dict[str, Any]) -> dict[str, Any]:
    """Draw a trial's hyperparameters. The signature is Zoo's."""
    trial.suggest_float("learning_rate", 2e-5, 5e-3, log=True)
    trial.suggest_float("one_minus_gamma", 0.001, 0.05, log=True)
    trial.suggest_categorical("batch_size", [32, 64, 128, 256])
    trial.suggest_categorical("n_steps", [1, 3, 5, 10, 20])
    trial.suggest_categorical("train_freq", [1, 4, 16, 64])
    trial.suggest_categorical("steps_per_update", [1, 2, 4, 8])
    trial.suggest_int("target_update_interval", 100, 20_000, log=True)
    trial.suggest_float("exploration_fraction", 0.02, 0.5)
    trial.suggest_float("exploration_final_eps", 0.005, 0.2, log=True)
    return convert(trial.params)


def sample_for_fqf(trial: optuna.Trial, *args: Any, **kwargs: Any) -> dict[str, Any]:
    """:func:`sample`, and the fractions' learning rate."""
    trial.suggest_float("fraction_lr_scale", 0.02, 2, log=True)
    return sample(trial, *args, **kwargs)


def convert(sampled_params: dict[str, Any]) -> dict[str, Any]:
    """The constructor's arguments for what Optuna stored."""
    arguments = dict(sampled_params)
    arguments["gamma"] = 1 - arguments.pop("one_minus_gamma")
    arguments["gradient_steps"] = max(arguments["train_freq"] // arguments.pop("steps_per_update"), 1)
    return arguments
