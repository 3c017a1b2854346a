"""Settings and spaces as JSON. Decoding only looks names up in a fixed table, so a file cannot make it run anything."""

import math
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common import torch_layers
from torch import nn

from sb3_fqf import c51, checks, iqn, minatar, policies, risk
from sb3_fqf.extractors import ForegroundCNN, ImpalaCNN, MotionCNN, NatureConvolutions

MAX_OBSERVATION_SIZE = 50_000_000

_RISKS = {each.__name__: each for each in (risk.CVaR, risk.Wang, risk.CPW, risk.Pow)}
_KNOWN: tuple[Any, ...] = (
    *(policies.FQFPolicy, policies.CnnPolicy, policies.MultiInputPolicy, minatar.MinAtarPolicy),
    *iqn.IQN.policy_aliases.values(),
    *c51.C51.policy_aliases.values(),
    *(NatureConvolutions, ForegroundCNN, MotionCNN, ImpalaCNN, minatar.MinAtarExtractor),
    *(torch_layers.FlattenExtractor, torch_layers.NatureCNN, torch_layers.CombinedExtractor),
    *(getattr(nn, name) for name in (*nn.modules.activation.__all__, "Identity")),
    *(value for value in vars(th.optim).values() if isinstance(value, type)),
)
_CLASSES = {each.__name__: each for each in _KNOWN}


def encode(value: Any) -> Any:
    """JSON for a setting. What the table lacks is only named, for the caller of ``from_pretrained`` to supply."""
    if isinstance(value, (np.generic, np.ndarray)):
        return encode(value.tolist())
    if isinstance(value, float) and not math.isfinite(value):
        return {":float": str(value)}
    if value is None or isinstance(value, (bool, int, float, str)):
        return value
    if isinstance(value, (list, tuple)):
        items = [encode(item) for item in value]
        return items if isinstance(value, list) else {":tuple": items}
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        return {key: encode(item) for key, item in value.items()}
    if type(value) in _RISKS.values():
        return {":risk": [type(value).__name__, value.eta]}
    name = getattr(value, "__name__", type(value).__name__)
    return {":class" if _CLASSES.get(name) is value else ":custom": name}


def decode(value: Any, name: str) -> Any:
    """The setting called ``name``, from its JSON."""
    match value:
        case list():
            return [decode(item, name) for item in value]
        case {":float": text}:
            return float(text)
        case {":tuple": items}:
            return tuple(decode(items, name))
        case {":risk": [kind, eta]}:
            return _RISKS[kind](eta)
        case {":class": kind} if kind in _CLASSES:
            return _CLASSES[kind]
        case {":class": kind} | {":custom": kind}:
            raise ValueError(
                f"The model's `{name}` is {kind!r}, which is not part of sb3_fqf, and `from_pretrained` imports "
                f"nothing that a repository names. Pass your own as `{name}`."
            )
        case dict():
            return {key: decode(item, f"{name}[{key!r}]") for key, item in value.items()}
    return value


def custom_settings(value: Any) -> list[str]:
    """The names of what ``encode`` could not hold."""
    if isinstance(value, dict) and ":custom" in value:
        return [value[":custom"]]
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return [name for item in items for name in custom_settings(item)]


def encode_space(space: spaces.Space) -> dict[str, Any]:
    """JSON for any space that SB3 takes."""
    fields: dict[str, Any]
    if isinstance(space, spaces.Dict):
        return {"type": "Dict", "spaces": {key: encode_space(part) for key, part in space.items()}}
    if isinstance(space, spaces.Box):
        low, high = (bound.flat[0] if (bound == bound.flat[0]).all() else bound for bound in (space.low, space.high))
        fields = {"type": "Box", "shape": list(space.shape), "low": low, "high": high}
    elif isinstance(space, spaces.Discrete):
        fields = {"type": "Discrete", "n": space.n, "start": space.start}
    elif isinstance(space, spaces.MultiDiscrete):
        fields = {"type": "MultiDiscrete", "nvec": space.nvec, "start": space.start}
    else:
        assert isinstance(space, spaces.MultiBinary)
        fields = {"type": "MultiBinary", "n": space.n}
    return encode(fields | {"dtype": str(space.dtype)})


def decode_space(fields: dict[str, Any]) -> spaces.Space:
    """The space that :func:`encode_space` described."""
    if fields["type"] == "Dict":
        return spaces.Dict([(key, decode_space(part)) for key, part in fields["spaces"].items()])
    fields = decode(fields, "space")
    dtype: Any = np.dtype(fields["dtype"])
    size = np.prod(fields.get("shape", fields.get("n", 1)), dtype=float) + np.sum(fields.get("nvec", 0), dtype=float)
    checks.number("the size of a space", size, high=MAX_OBSERVATION_SIZE)
    match fields["type"]:
        case "Box":
            low, high = (np.full(fields["shape"], fields[bound], dtype) for bound in ("low", "high"))
            return spaces.Box(low, high, dtype=dtype)
        case "Discrete":
            return spaces.Discrete(fields["n"], start=fields["start"])
        case "MultiDiscrete":
            return spaces.MultiDiscrete(fields["nvec"], dtype, start=fields["start"])
        case "MultiBinary":
            return spaces.MultiBinary(fields["n"])
    raise ValueError(f"There is no space called {fields['type']!r}")
