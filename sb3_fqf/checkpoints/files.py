"""Checkpoint files. Each is a model zip that also holds the rest of the run, so it is whole or absent as one."""

import io
import json
import pickle
import re
import warnings
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.save_util import load_from_zip_file, recursive_getattr

from sb3_fqf.replay.buffer import cut_trajectories
from sb3_fqf.saving import FORMAT_VERSION, DamagedFileError, atomic_write, check_format_version, open_zip

_MANIFEST, _BUFFER, _NORMALIZER = "checkpoint.json", "replay_buffer.pkl", "normalizer.pkl"
# What training changes in a model besides its tensors. Its settings stay the caller's.
_COUNTERS = (
    "num_timesteps",
    "_current_progress_remaining",
    "_episode_num",
    "_n_calls",
    "_n_updates",
    "exploration_rate",
    "ep_info_buffer",
    "ep_success_buffer",
)


class Checkpoint(NamedTuple):
    """A file that has been checked, and the JSON notes that were saved in it."""

    path: Path
    notes: dict[str, Any]


def checkpoint_path(folder: Path, model: BaseAlgorithm) -> Path:
    """Where a checkpoint of the model's present step goes."""
    return folder / f"checkpoint_{model.num_timesteps}.zip"


def checkpoint_paths(folder: Path) -> list[Path]:
    """The checkpoints in ``folder``, newest first."""
    paths = (path for path in folder.glob("*.zip") if re.fullmatch(r"checkpoint_\d+", path.stem))
    return sorted(paths, key=lambda path: -int(path.stem.partition("_")[2]))


def write_checkpoint(folder: Path, model: BaseAlgorithm, notes: dict[str, Any]) -> Path:
    """Save the model, its replay buffer, its normalisation statistics and ``notes``."""
    path = checkpoint_path(folder, model)
    manifest = {"format_version": FORMAT_VERSION, "algorithm": type(model).__name__, "notes": notes}
    with atomic_write(path) as file:
        model.save(file)
        with zipfile.ZipFile(file, "a") as archive:
            archive.writestr(_MANIFEST, json.dumps(manifest))
            if normalizer := model.get_vec_normalize_env():
                statistics = {name: value for name, value in vars(normalizer).items() if name.endswith("_rms")}
                archive.writestr(_NORMALIZER, pickle.dumps(statistics))
            if isinstance(model, OffPolicyAlgorithm):
                with io.BufferedWriter(archive.open(_BUFFER, "w", force_zip64=True)) as entry:
                    model.save_replay_buffer(entry)
    return path


def newest_checkpoint(folder: Path, algorithm: type[BaseAlgorithm]) -> Checkpoint | None:
    """The newest whole checkpoint. If all are damaged it raises, because starting afresh would bury the run."""
    paths = checkpoint_paths(folder)
    for path in paths:
        try:
            return _checked(path, algorithm)
        except DamagedFileError as error:
            if path == paths[-1]:
                raise
            warnings.warn(f"{error}. Going back to the checkpoint before it.", stacklevel=2)
    return None


def _checked(path: Path, algorithm: type[BaseAlgorithm]) -> Checkpoint:
    with open_zip(path, "checkpoint") as archive:
        if damaged := archive.testzip():
            raise zipfile.BadZipFile(f"{damaged} fails its checksum")
        if _MANIFEST not in archive.namelist():
            raise ValueError(f"{path} is not a checkpoint of sb3_fqf: something else saved it")
        manifest = json.loads(archive.read(_MANIFEST))
    check_format_version(manifest["format_version"], "checkpoint")
    if manifest["algorithm"] != algorithm.__name__:
        raise ValueError(f"{path} is a checkpoint of {manifest['algorithm']}, not of {algorithm.__name__}")
    return Checkpoint(path, manifest["notes"])


def restore_model(path: Path, model: BaseAlgorithm) -> None:
    """Put a model that was built like the saved one into the saved state."""
    data, parameters, variables = load_from_zip_file(path, device=model.device)
    assert data is not None
    normalizer = model.get_vec_normalize_env()
    with zipfile.ZipFile(path) as archive:
        saved = data | {"VecNormalize": _NORMALIZER in archive.namelist()}
        present = vars(model) | {"VecNormalize": normalizer is not None}
        for name in ("observation_space", "action_space", "n_envs", "VecNormalize"):
            if saved[name] != present[name]:
                raise ValueError(f"{path} belongs to another run: its {name} is {saved[name]}, not {present[name]}")
        if _shapes(parameters["policy"]) != _shapes(model.policy.state_dict()):
            raise ValueError(f"{path} belongs to another run: its network has other layers than the model's")
        if isinstance(model, OffPolicyAlgorithm):
            with io.BufferedReader(archive.open(_BUFFER)) as entry:  # type: ignore[type-var]
                model.load_replay_buffer(entry)
            cut_trajectories(model.replay_buffer)
        if normalizer is not None:
            vars(normalizer).update(pickle.loads(archive.read(_NORMALIZER)))
    model.set_parameters(parameters)
    for name, tensor in (variables or {}).items():
        if tensor is not None:
            recursive_getattr(model, name).data.copy_(tensor)
    vars(model).update({name: data[name] for name in _COUNTERS if name in data}, _last_obs=None)


def _shapes(state: Any) -> dict[str, tuple[int, ...]]:
    return {name: tuple(tensor.shape) for name, tensor in state.items()}
