"""Playing a trained model, to set what it predicted beside what happened."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.common.utils import check_for_correct_spaces
from stable_baselines3.common.vec_env import VecEnv

from sb3_fqf import checks
from sb3_fqf.distribution import ReturnDistribution
from sb3_fqf.inference import predict_distribution
from sb3_fqf.masks import masks_for, report_final_masks, successor_masks, uses_masks

# The most that the model's own guess may weigh in the realised return of an episode that was cut off.
_LARGEST_BOOTSTRAP_WEIGHT = 0.1


class Episode(NamedTuple):
    """The predictions for the actions taken, the discounted returns that followed, and whether it was cut off."""

    predicted: list[ReturnDistribution]
    realised: np.ndarray
    truncated: bool


def as_vec_env(model: OffPolicyAlgorithm, env: GymEnv) -> VecEnv:
    """Wrap ``env`` as the model would, and check that it fits."""
    vec_env = model._wrap_env(env, monitor_wrapper=False)
    check_for_correct_spaces(vec_env, model.observation_space, model.action_space)
    if uses_masks(model, vec_env):
        report_final_masks(vec_env)
    if vec_env is model.env:
        model._last_obs = None  # playing moves the training environment, so the next `learn` must reset it
    return vec_env


def greedy(
    model: OffPolicyAlgorithm, obs: Any, masks: np.ndarray | None = None
) -> tuple[ReturnDistribution, np.ndarray]:
    """The distributions at ``obs``, and the index of the action that the model prefers among the valid ones."""
    distributions = predict_distribution(model, obs)
    values = distributions.risk_value(getattr(model, "risk", None))
    return distributions, (values if masks is None else np.where(masks, values, -np.inf)).argmax(axis=-1)


def predicted_and_realised(
    model: OffPolicyAlgorithm, env: GymEnv, n_episodes: int = 100, max_steps: int = 30_000
) -> tuple[ReturnDistribution, np.ndarray]:
    """Play greedily, and return each step's predicted distribution and the discounted return that followed it.

    Where an episode is cut off, a draw from the model's last prediction completes its returns. Steps so late that
    this draw could weigh over 0.1 are left out of every episode alike, so that outcomes do not select them.

    :param env: an environment with the training one's wrappers, since rewards and episode ends are taken as they come
    :param max_steps: cut off an episode that lasts this long
    """
    vec_env = as_vec_env(model, env)
    n_episodes, max_steps = checks.integer("n_episodes", n_episodes), checks.integer("max_steps", max_steps)
    rng, episodes = np.random.default_rng(0), list[Episode]()
    while len(episodes) < n_episodes:
        # Whole rounds, because taking whichever episodes end first would favour short ones.
        episodes += _one_episode_each(model, vec_env, min(vec_env.num_envs, n_episodes - len(episodes)), max_steps, rng)

    kept = max_steps
    if cut_offs := [len(episode.realised) for episode in episodes if episode.truncated]:
        horizon = math.log(_LARGEST_BOOTSTRAP_WEIGHT, max(model.gamma, 1e-9)) if model.gamma < 1 else math.inf
        kept = int(max(min(cut_offs) - horizon + 1, 1))
    predicted = [step for episode in episodes for step in episode.predicted[:kept]]
    return (
        ReturnDistribution([step.values for step in predicted], [step.probs for step in predicted]),
        np.concatenate([episode.realised[:kept] for episode in episodes]),
    )


def _one_episode_each(
    model: OffPolicyAlgorithm, env: VecEnv, n_envs: int, max_steps: int, rng: np.random.Generator
) -> Iterator[Episode]:
    playing: dict[int, list[tuple[ReturnDistribution, float]]] = {i: [] for i in range(n_envs)}
    obs: Any = env.reset()
    while playing:
        distributions, actions = greedy(model, obs, masks_for(model, env))
        obs, rewards, dones, infos = env.step(actions + model.action_space.start)  # type: ignore[attr-defined]
        for i, steps in list(playing.items()):
            steps.append((distributions[i, actions[i]], float(rewards[i])))
            if not dones[i] and len(steps) < max_steps:
                continue
            truncated, future = not dones[i] or infos[i].get("TimeLimit.truncated", False), 0.0
            if truncated:
                final = infos[i]["terminal_observation"] if dones[i] else observation_at(obs, i)
                masks = successor_masks(env, dones, infos)[i] if uses_masks(model, env) else None
                last, action = greedy(model, final, masks)
                future = float(last[action].quantile(rng.random()))
            realised = [future := reward + model.gamma * future for _, reward in reversed(steps)]
            yield Episode([predicted for predicted, _ in playing.pop(i)], np.array(realised[::-1]), truncated)


def observation_at(batch: Any, index: int) -> Any:
    """One environment's observation from a vector environment's."""
    return {key: part[index] for key, part in batch.items()} if isinstance(batch, dict) else batch[index]
