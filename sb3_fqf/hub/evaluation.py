"""The score and the video that go with a published model."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import imageio
import numpy as np
from stable_baselines3.common.atari_wrappers import EpisodicLifeEnv
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize
from tqdm.auto import tqdm

from sb3_fqf.masks import respecting_masks


@contextmanager
def borrowed(model: BaseAlgorithm, env: VecEnv) -> Iterator[None]:
    """Play in ``env``, which may be the training one, with raw rewards and without moving its statistics."""
    if model.env is not None and env.unwrapped is model.env.unwrapped:
        model._last_obs = None  # so that the next `learn` resets it
    normalizer = unwrap_vec_normalize(env)
    if normalizer is None:
        yield
        return
    modes = normalizer.training, normalizer.norm_reward
    normalizer.training = normalizer.norm_reward = False
    try:
        yield
    finally:
        normalizer.training, normalizer.norm_reward = modes


def evaluate(model: BaseAlgorithm, env: VecEnv, n_episodes: int, deterministic: bool) -> dict[str, Any]:
    """The contents of results.json, with the keys that the Hub's other SB3 models use."""
    _end_games(env)
    with tqdm(total=n_episodes, desc="Evaluating", unit="episode", delay=2) as bar:

        def show(variables: dict[str, Any], _: dict[str, Any]) -> None:
            bar.update(len(variables["episode_rewards"]) - bar.n)

        player = respecting_masks(model, env)
        mean, std = evaluate_policy(player, env, n_episodes, deterministic, callback=show, warn=False)
    return {"mean_reward": mean, "std_reward": std, "is_deterministic": deterministic, "n_eval_episodes": n_episodes}


def record(model: BaseAlgorithm, env: VecEnv, n_steps: int, deterministic: bool) -> bytes:
    """An MP4 of the first environment."""
    _end_games(env)
    obs: Any = env.reset()
    player, state, starts = respecting_masks(model, env), None, np.ones(env.num_envs, bool)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "replay.mp4")
        fps = env.unwrapped.metadata.get("render_fps") or 30
        with imageio.get_writer(path, fps=fps, macro_block_size=2) as video:
            for _ in tqdm(range(n_steps), desc="Recording", unit="frame", delay=2):
                frame = np.asarray(env.env_method("render", indices=0)[0])
                video.append_data(frame if frame.dtype.kind != "f" or frame.max() > 1 else np.uint8(255 * frame))
                actions, state = player.predict(obs, state, starts, deterministic)
                obs, _, starts, _ = env.step(actions)
        return path.read_bytes()


def _end_games(env: VecEnv) -> None:
    # Otherwise `reset` would go on with the game in progress.
    if env.env_is_wrapped(EpisodicLifeEnv)[0]:
        env.env_method("set_wrapper_attr", "was_real_done", True)
