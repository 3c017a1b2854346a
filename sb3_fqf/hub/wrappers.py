"""The wrappers of a vector environment that a model cannot act without, as plain data."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.env_util import is_wrapped
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.common.vec_env import (
    DummyVecEnv,
    VecEnv,
    VecEnvWrapper,
    VecFrameStack,
    VecNormalize,
    VecTransposeImage,
    unwrap_vec_normalize,
)

from sb3_fqf import checks
from sb3_fqf.atari import AtariVecEnv
from sb3_fqf.atari.games import STACKED_FRAMES

MAX_STACKED_FRAMES = 1024
_NORMALIZE_SETTINGS = ("norm_obs", "norm_reward", "clip_obs", "clip_reward", "gamma", "epsilon", "norm_obs_keys")


def layers(env: VecEnv | None) -> Iterator[VecEnvWrapper]:
    """The wrappers of ``env``, innermost first."""
    if isinstance(env, VecEnvWrapper):
        yield from layers(env.venv)
        yield env


def describe(env: VecEnv | None) -> list[dict[str, Any]]:
    """The frame stacking, transposition and normalisation of ``env``, innermost first."""
    described: list[dict[str, Any]] = []
    if env is not None and isinstance(env.unwrapped, AtariVecEnv):  # what SB3's Atari environment needs to match it
        described += [_frame_stack(STACKED_FRAMES, "last"), {"type": "VecTransposeImage"}]
    for layer in layers(env):
        if isinstance(layer, VecNormalize):
            settings = {name: getattr(layer, name) for name in _NORMALIZE_SETTINGS}
            described.append({"type": "VecNormalize", **settings})
        elif isinstance(layer, VecFrameStack):
            stacks = getattr(layer.stacked_obs, "sub_stacked_observations", {"": layer.stacked_obs})
            orders = {key: "first" if stack.channels_first else "last" for key, stack in stacks.items()}
            described.append(_frame_stack(layer.stacked_obs.n_stack, orders.get("", orders)))
        elif isinstance(layer, VecTransposeImage) and not layer.skip:
            described.append({"type": "VecTransposeImage"})
    return described


def _frame_stack(n_stack: int, channels_order: str | dict[str, str]) -> dict[str, Any]:
    return {"type": "VecFrameStack", "n_stack": n_stack, "channels_order": channels_order}


def statistics(normalizer: VecNormalize | None) -> dict[str, np.ndarray]:
    """The running means, variances and counts of ``normalizer``."""
    return {
        f"{name}.{moment}": np.array(getattr(rms, moment), np.float64)
        for name, rms in _running_moments(normalizer).items()
        for moment in ("mean", "var", "count")
    }


def wrap(env: GymEnv, described: list[dict[str, Any]], saved: dict[str, np.ndarray]) -> VecEnv:
    """Add the described wrappers that ``env`` lacks. Its normalisation gets the ``saved`` statistics, frozen."""
    vec_env = (
        env if isinstance(env, VecEnv) else DummyVecEnv([lambda: env if is_wrapped(env, Monitor) else Monitor(env)])
    )
    stacks_to_skip = sum(each["type"] == "VecFrameStack" for each in describe(vec_env))
    for description in described:
        kind = description["type"]
        if kind == "VecTransposeImage":
            vec_env = BaseAlgorithm._wrap_env(vec_env)  # it transposes only what needs it
        elif kind == "VecFrameStack" and stacks_to_skip:
            stacks_to_skip -= 1
        elif kind == "VecFrameStack":
            n_stack = checks.integer("n_stack", description["n_stack"], high=MAX_STACKED_FRAMES)
            vec_env = VecFrameStack(vec_env, n_stack, description["channels_order"])
        elif kind == "VecNormalize":
            normalizer = unwrap_vec_normalize(vec_env)
            if normalizer is None:
                vec_env = normalizer = VecNormalize(vec_env, **_settings(description))
            _freeze_with(normalizer, description, saved)
    return BaseAlgorithm._wrap_env(vec_env)


def detached_normalizer(described: list[dict[str, Any]], saved: dict[str, np.ndarray]) -> VecNormalize | None:
    """The described normalisation with no environment, as unpickling one leaves it."""
    for description in described:
        if description["type"] == "VecNormalize":
            normalizer = VecNormalize.__new__(VecNormalize)
            vars(normalizer).update(venv=None, class_attributes={}, returns=None)
            _freeze_with(normalizer, description, saved)
            return normalizer
    return None


def _settings(description: dict[str, Any]) -> dict[str, Any]:
    return {name: description[name] for name in _NORMALIZE_SETTINGS}


def _freeze_with(normalizer: VecNormalize, description: dict[str, Any], saved: dict[str, np.ndarray]) -> None:
    def moments(name: str) -> RunningMeanStd:
        rms = RunningMeanStd()
        rms.mean, rms.var, count = (saved[f"normalize.{name}.{each}"].copy() for each in ("mean", "var", "count"))
        rms.count = float(count)
        return rms

    vars(normalizer).update(_settings(description), training=False, ret_rms=moments("return"))
    if keys := normalizer.norm_obs and normalizer.norm_obs_keys:
        normalizer.obs_rms = {key: moments(f"obs.{key}") for key in keys}
    elif normalizer.norm_obs:
        vars(normalizer)["obs_rms"] = rms = moments("obs")
        if normalizer.venv is not None and rms.mean.shape != normalizer.observation_space.shape:
            raise ValueError(
                f"The model normalises observations of shape {rms.mean.shape}, not "
                f"{normalizer.observation_space.shape}. Pass its environment without vector wrappers."
            )


def _running_moments(normalizer: VecNormalize | None) -> dict[str, RunningMeanStd]:
    if normalizer is None:
        return {}
    obs_rms = normalizer.obs_rms if normalizer.norm_obs else {}
    parts = {f"obs.{key}": rms for key, rms in obs_rms.items()} if isinstance(obs_rms, dict) else {"obs": obs_rms}
    return {f"normalize.{name}": rms for name, rms in (parts | {"return": normalizer.ret_rms}).items()}
