"""Keeping local paths and secrets out of what is published."""

import base64
import copy
import io
import json
import os
import re
import zipfile
from pathlib import Path, PureWindowsPath
from types import CodeType, FunctionType
from typing import Any

import cloudpickle
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.utils import ConstantSchedule, FloatSchedule

_LOCAL_PATH = re.compile(r"(~|\.{0,2}|[A-Za-z]:)[/\\]\S.*")
_SECRET_NAME = re.compile(r"token|secret|password|api_?key", re.IGNORECASE)
_HUB_TOKEN = re.compile(r"hf_[A-Za-z0-9]{30,}")
_QUOTED = re.compile(r"""(\w*)(['"]?\s*[=:]\s*)?(['"])([^'"]*)\3(?!\s*:)""")
# Where the run logged, and what it last saw.
_LOCAL_STATE = ("tensorboard_log", "_last_obs", "_last_original_obs", "ep_info_buffer", "ep_success_buffer")


def scrub(value: Any, name: object = "") -> Any:
    """A copy of nested settings in which a local path is only its last part and a secret is empty."""
    if type(value) in (list, tuple):
        return type(value)(scrub(item, name) for item in value)
    if isinstance(value, dict):
        return {key: scrub(item, key) for key, item in value.items()}
    if isinstance(value, os.PathLike) or (isinstance(value, str) and _LOCAL_PATH.fullmatch(value)):
        return PureWindowsPath(value).name  # it splits at both kinds of slash
    if not isinstance(value, str):
        return value
    if _SECRET_NAME.search(str(name)):
        return ""
    # Zoo's settings can be Python source, with strings of their own.
    value = _QUOTED.sub(lambda m: f"{m[1]}{m[2] or ''}{m[3]}{scrub(m[4], m[1])}{m[3]}", value)
    return _HUB_TOKEN.sub("", value)


def public_copy(model: BaseAlgorithm) -> BaseAlgorithm:
    """A model with the same weights and publishable settings."""
    public = copy.copy(model)
    vars(public).update(scrub(vars(model)) | dict.fromkeys(_LOCAL_STATE))
    # A schedule is code, and would take along whatever it refers to.
    for name, value in vars(model).items():
        if name in ("learning_rate", "clip_range", "clip_range_vf") and callable(value):
            setattr(public, name, float(value(1.0)))
    public.lr_schedule = FloatSchedule(ConstantSchedule(float(model.lr_schedule(1.0))))
    return public


def public_zip(model: BaseAlgorithm) -> bytes:
    """SB3's zip of a :func:`public_copy`, with no file names in the code that it pickles."""
    saved, cleaned = io.BytesIO(), io.BytesIO()
    model.save(saved)
    with zipfile.ZipFile(saved) as source, zipfile.ZipFile(cleaned, "w") as target:
        data = json.loads(source.read("data"))
        for name, entry in data.items():
            if isinstance(entry, dict) and ":serialized:" in entry:
                pickled = io.BytesIO()
                _PathlessPickler(pickled).dump(getattr(model, name))
                _refuse_secrets(name, pickled.getvalue())
                data[name] = {":type:": entry[":type:"], ":serialized:": base64.b64encode(pickled.getvalue()).decode()}
            else:
                _refuse_secrets(name, json.dumps(entry).encode())
        for name in source.namelist():
            target.writestr(name, json.dumps(data, indent=4) if name == "data" else source.read(name))
    return cleaned.getvalue()


def _refuse_secrets(name: str, saved: bytes) -> None:
    """``scrub`` cannot reach a dict's keys or inside the user's own objects, so look at what they became."""
    folders = [os.fsencode(f"{folder}{os.sep}") for folder in (Path.home(), Path.cwd()) if folder != folder.parent]
    if any(folder in saved for folder in folders) or _HUB_TOKEN.search(saved.decode("latin-1")):
        raise ValueError(f"An object in the model's `{name}` holds a local path or a Hub token. Remove it to publish.")


class _PathlessPickler(cloudpickle.Pickler):
    """A class from the user's script is pickled as code, which knows its file's path and the globals that it reads."""

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, CodeType):
            return self.dispatch_table[CodeType](obj.replace(co_filename=scrub(obj.co_filename)))
        if isinstance(obj, FunctionType):  # seeded here, cloudpickle leaves out `__file__`
            self.globals_ref.setdefault(id(obj.__globals__), {"__name__": obj.__globals__.get("__name__")})
        reduced = super().reducer_override(obj)
        if isinstance(obj, FunctionType) and reduced is not NotImplemented:
            _, slots = reduced[2]
            slots["__globals__"] = scrub(slots["__globals__"])
        return reduced
