"""Invalid-action masks, in sb3-contrib's convention: an environment's ``action_masks()`` is true where valid."""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike
from stable_baselines3.common.env_util import is_wrapped
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

_METHOD, _FINAL_KEY = "action_masks", "final_action_masks"


class FinalActionMasks(gym.Wrapper):
    """Reports the mask of the state at which a time limit ends an episode, before a vector environment resets it."""

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        obs, reward, terminated, truncated, info = self.env.step(action)
        if truncated and not terminated:
            info = info | {_FINAL_KEY: np.array(self.env.get_wrapper_attr(_METHOD)())}
        return obs, reward, terminated, truncated, info


def uses_masks(model: Any, env: VecEnv) -> bool:
    """Whether the environment has ``action_masks``, and the model is one that respects them."""
    return getattr(model, "use_masking", False) and env.has_attr(_METHOD)


def report_final_masks(env: VecEnv) -> None:
    """Add :class:`FinalActionMasks` to the environments that run in this process. Others are out of reach."""
    if isinstance(inner := env.unwrapped, DummyVecEnv):
        inner.envs = [each if is_wrapped(each, FinalActionMasks) else FinalActionMasks(each) for each in inner.envs]


def checked_masks(masks: ArrayLike, n_states: int, n_actions: int) -> np.ndarray:
    """``masks`` as ``(n_states, n_actions)`` booleans. One mask serves every state."""
    given = np.asarray(masks)
    if given.shape[-1:] != (n_actions,) or given.size not in (n_actions, n_states * n_actions):
        raise ValueError(f"`action_masks` must have the shape {(n_states, n_actions)}, not {given.shape}")
    if given.dtype != bool and not ((given == 0) | (given == 1)).all():
        raise ValueError(f"`action_masks` must hold only True and False, or 1 and 0, not {given}")
    valid = np.broadcast_to(given.reshape(-1, n_actions), (n_states, n_actions)).astype(bool)
    if not valid.any(axis=1).all():
        raise ValueError(
            f"`action_masks` allows no action in state {valid.any(axis=1).argmin()} of {n_states}, which is not "
            "terminal. End the episode there, or keep an action such as passing valid."
        )
    return valid


def current_masks(env: VecEnv) -> np.ndarray:
    """The masks of the states that the environments are in, ``(n_envs, n_actions)``."""
    return checked_masks(env.env_method(_METHOD), env.num_envs, int(env.action_space.n))  # type: ignore[attr-defined]


def masks_for(model: Any, env: VecEnv) -> np.ndarray | None:
    """:func:`current_masks`, or ``None`` if the environment has none or the model does not use them."""
    return current_masks(env) if uses_masks(model, env) else None


def respecting_masks(model: Any, env: VecEnv) -> Any:
    """A stand-in for ``model`` in loops that know no masks: its ``predict`` reads them from ``env``."""
    if not uses_masks(model, env):
        return model
    return SimpleNamespace(
        predict=lambda *args, **kwargs: model.predict(*args, **kwargs, action_masks=current_masks(env))
    )


def successor_masks(env: VecEnv, dones: np.ndarray, infos: Sequence[dict[str, Any]]) -> np.ndarray:
    """The masks of the states that a step has led to. Where the episode is over and none was reported, all false."""
    masks = current_masks(env)
    for i in np.flatnonzero(dones).tolist():
        masks[i] = checked_masks(infos[i][_FINAL_KEY], 1, masks.shape[1]) if _FINAL_KEY in infos[i] else False
    return masks


def random_valid(masks: np.ndarray) -> np.ndarray:
    """The index of a valid action in each state, drawn uniformly."""
    return np.where(masks, np.random.random(masks.shape), -1).argmax(axis=1)
