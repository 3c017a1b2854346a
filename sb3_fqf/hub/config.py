"""A model as safetensors and JSON, and back again without unpickling."""

import inspect
import json
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import safetensors
import safetensors.torch
import torch as th
from stable_baselines3.common.base_class import maybe_make_env
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.common.utils import check_for_correct_spaces

from sb3_fqf import __version__
from sb3_fqf.base import DistributionalDQN
from sb3_fqf.hub import wrappers
from sb3_fqf.hub.encoding import decode, decode_space, encode, encode_space
from sb3_fqf.saving import FORMAT_VERSION, DamagedFileError, check_format_version, read_json

CONFIG, WEIGHTS = "config.json", "model.safetensors"
MAX_CONFIG_BYTES = 20_000_000
Model = TypeVar("Model", bound=DistributionalDQN)

# Arguments that belong to a machine or to one run. A repository can set none of them.
_LOCAL_ARGUMENTS = {"env", "device", "verbose", "seed", "tensorboard_log", "_init_setup_model"}
_LOCAL_ARGUMENTS |= {"replay_buffer_class", "replay_buffer_kwargs", "optimize_memory_usage"}
_PROGRESS = {"num_timesteps": int, "_n_updates": int, "exploration_rate": float}


def _shared_arguments(algorithm: type[DistributionalDQN]) -> list[str]:
    return [name for name in inspect.signature(algorithm).parameters if name not in _LOCAL_ARGUMENTS]


def model_files(
    model: DistributionalDQN, described: list[dict[str, Any]], statistics: dict[str, np.ndarray]
) -> dict[str, bytes]:
    """The config and the weights of ``model``, with the wrappers that it acts through and their statistics."""
    assert not isinstance(model.train_freq, (int, str))
    frequency, unit = model.train_freq
    settings = vars(model) | {
        "policy": model.policy_class,
        "train_freq": (frequency, getattr(unit, "value", unit)),
        # Spelt out, so that the file does not depend on a release's defaults.
        "policy_kwargs": model.policy_kwargs | {"net_arch": model.policy.net_arch, "n_quantiles": model.n_quantiles},
    }
    config = {
        "format_version": FORMAT_VERSION,
        "sb3_fqf_version": __version__,
        "algorithm": type(model).__name__,
        "observation_space": encode_space(model.observation_space),
        "action_space": encode_space(model.action_space),
        "arguments": {name: encode(settings[name]) for name in _shared_arguments(type(model)) if name in settings},
        "progress": {name: kind(settings[name]) for name, kind in _PROGRESS.items()},
        "wrappers": encode(described),
    }
    tensors = {f"policy.{name}": tensor for name, tensor in model.policy.state_dict().items()}
    tensors |= {name: th.from_numpy(array) for name, array in statistics.items()}
    return {
        CONFIG: json.dumps(config, indent=2).encode(),
        WEIGHTS: safetensors.torch.save({name: tensor.cpu().contiguous().clone() for name, tensor in tensors.items()}),
    }


def load_model(
    algorithm: type[Model], folder: Path, env: GymEnv | str | None, device: th.device | str, overrides: dict[str, Any]
) -> Model:
    """The model that :func:`model_files` wrote into ``folder``."""
    config, tensors = _read(algorithm, folder)
    try:
        saved = {name: value for name, value in config["arguments"].items() if name in _shared_arguments(algorithm)}
        own_policy_kwargs = overrides.get("policy_kwargs") or {}
        saved["policy_kwargs"] = {k: v for k, v in saved["policy_kwargs"].items() if k not in own_policy_kwargs}
        arguments = {name: decode(saved[name], name) for name in saved.keys() - (overrides.keys() - {"policy_kwargs"})}
        arguments |= overrides | {"policy_kwargs": arguments["policy_kwargs"] | own_policy_kwargs}
        observation_space, action_space = (decode_space(config[f"{each}_space"]) for each in ("observation", "action"))
        progress = {name: kind(config["progress"][name]) for name, kind in _PROGRESS.items()}
        described = decode(config["wrappers"], "wrappers")
    except (KeyError, TypeError, AttributeError) as error:
        raise DamagedFileError(f"{folder / CONFIG} has a missing or wrong entry ({error!r})") from error
    weights = {name.removeprefix("policy."): each for name, each in tensors.items() if name.startswith("policy.")}
    statistics = {name: each.numpy() for name, each in tensors.items() if name.startswith("normalize.")}
    _check_widths(arguments["policy_kwargs"], weights)

    vec_env: Any = None
    if env is not None:
        vec_env = wrappers.wrap(maybe_make_env(env, 0), described, statistics)
        check_for_correct_spaces(vec_env, observation_space, action_space)
    model = algorithm(env=vec_env, device=device, _init_setup_model=False, **arguments)
    vars(model).update(progress, observation_space=observation_space, action_space=action_space)
    if vec_env is None:
        vars(model).update(n_envs=1, _wrappers=described)
        model._vec_normalize_env = wrappers.detached_normalizer(described, statistics)
    model._setup_model()
    try:
        model.policy.load_state_dict(weights)
    except RuntimeError as error:
        raise ValueError(f"The weights in {folder / WEIGHTS} do not fit the network. {error}") from error
    return model


def _read(algorithm: type[DistributionalDQN], folder: Path) -> tuple[dict[str, Any], dict[str, th.Tensor]]:
    if (folder / CONFIG).stat().st_size > MAX_CONFIG_BYTES:
        raise ValueError(f"{folder / CONFIG} is larger than the limit of {MAX_CONFIG_BYTES:,} bytes")
    config = read_json(folder / CONFIG)
    if not (isinstance(config, dict) and {"format_version", "algorithm"} <= config.keys()):
        raise ValueError(f"{folder / CONFIG} was not written by sb3_fqf's `push_to_hub` or `save_pretrained`")
    check_format_version(config["format_version"], "repository")
    if config["algorithm"] not in [each.__name__ for each in algorithm.__mro__]:
        raise ValueError(f"{folder} holds a model of {config['algorithm']!r}, not of {algorithm.__name__}")
    try:
        return config, safetensors.torch.load((folder / WEIGHTS).read_bytes())
    except safetensors.SafetensorError as error:
        raise DamagedFileError(f"{folder / WEIGHTS} is truncated or damaged ({error})") from error


def _check_widths(policy_kwargs: dict[str, Any], weights: dict[str, th.Tensor]) -> None:
    """Refuse a network far larger than its weights before it takes any memory."""
    sizes = {size for tensor in weights.values() for size in tensor.shape}
    net_arch, extractor = policy_kwargs.get("net_arch") or [], policy_kwargs.get("features_extractor_kwargs") or {}
    widths = [*net_arch, *(extractor.get(key) or 0 for key in ("features_dim", "cnn_output_dim"))]
    if len(net_arch) > len(weights) or max(widths) > max(sizes, default=0):
        raise ValueError(f"The config asks for layers of {net_arch} and {extractor}, which the weights do not have")
