"""Every file of a model's repository, made in memory before anything is written or sent."""

import json
import pickle
import re
from pathlib import Path
from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.common.utils import check_for_correct_spaces
from stable_baselines3.common.vec_env import unwrap_vec_normalize

from sb3_fqf import checks
from sb3_fqf.base import DistributionalDQN
from sb3_fqf.hub import card, evaluation, wrappers
from sb3_fqf.hub.config import CONFIG, model_files
from sb3_fqf.hub.privacy import public_copy, public_zip
from sb3_fqf.saving import atomic_write

RESULTS, VIDEO, NORMALIZER = "results.json", "replay.mp4", "vec_normalize.pkl"
#: One of these left by an earlier model would be taken for the new one's.
OPTIONAL_FILES = {RESULTS, VIDEO, NORMALIZER, "args.yml", "config.yml", "env_kwargs.yml", "train_eval_metrics.zip"}


def repository_files(
    model: BaseAlgorithm,
    location: str,
    env: GymEnv | None = None,
    revision: str | None = None,
    zoo: card.ZooUsage | None = None,
    *,
    n_eval_episodes: int = 10,
    deterministic: bool | None = None,
    video_length: int = 1000,
) -> dict[str, bytes]:
    """The files by name. Algorithms of other packages get all but the config and the safetensors.

    :param location: what the card tells readers to load
    """
    n_eval_episodes = checks.integer("n_eval_episodes", n_eval_episodes, low=0)
    video_length = checks.integer("video_length", video_length, low=0)
    normalizer, vec_env = model.get_vec_normalize_env(), model.env
    # `from_pretrained` without an environment leaves the description on the model.
    described = getattr(model, "_wrappers", []) if vec_env is None else wrappers.describe(vec_env)
    if env is not None and env is not vec_env:
        vec_env = wrappers.wrap(env, described, wrappers.statistics(normalizer))
        check_for_correct_spaces(vec_env, model.observation_space, model.action_space)
        normalizer, described = unwrap_vec_normalize(vec_env), wrappers.describe(vec_env)
    if vec_env is None and n_eval_episodes:
        raise ValueError("The model has no environment to be evaluated in. Pass `env=`, or `n_eval_episodes=0`.")
    task = card.Task.of(vec_env)
    deterministic = not task.is_atari if deterministic is None else deterministic

    public = public_copy(model)
    env_name = re.sub(r"[^\w.-]", "-", task.env_id or "model")
    zip_name = zoo.zip_name if zoo else f"{type(model).__name__.lower()}-{env_name}.zip"
    files, results = {zip_name: public_zip(public)}, None
    if isinstance(public, DistributionalDQN):
        files |= model_files(public, described, wrappers.statistics(normalizer))
    if vec_env is not None:
        if normalizer is not None:
            files[NORMALIZER] = pickle.dumps(normalizer)
        with evaluation.borrowed(model, vec_env):
            if n_eval_episodes:
                results = evaluation.evaluate(model, vec_env, n_eval_episodes, deterministic)
                files[RESULTS] = json.dumps(results, indent=2).encode()
            if video_length and vec_env.render_mode == "rgb_array":
                files[VIDEO] = evaluation.record(model, vec_env, video_length, deterministic)
    config = json.loads(files[CONFIG]) if CONFIG in files else None
    return files | {"README.md": card.model_card(public, task, results, config, location, revision, zoo).encode()}


def save_pretrained(model: BaseAlgorithm, folder: Path, env: GymEnv | None, **options: Any) -> None:
    """Write the repository's files into ``folder``, which must be new, empty or an earlier model's."""
    if (
        folder.exists()
        and not _holds_a_model(folder)
        and any(not each.name.startswith(".") for each in folder.iterdir())
    ):
        raise FileExistsError(f"{folder} holds other files, which a model's could replace. Choose a new folder.")
    files = repository_files(model, folder.resolve().name, env, **options)
    for name, content in files.items():
        with atomic_write(folder / name) as file:
            file.write(content)
    for name in OPTIONAL_FILES - files.keys():
        (folder / name).unlink(missing_ok=True)


def _holds_a_model(folder: Path) -> bool:
    return (folder / CONFIG).is_file() and b'"sb3_fqf_version"' in (folder / CONFIG).read_bytes()
