"""Writing files so that a crash cannot damage them, and saying what is wrong with one that cannot be read."""

import io
import json
import os
import pickle
import shutil
import uuid
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

#: Stamped in everything that is saved. Raise it, and migrate on load, when the contents change.
FORMAT_VERSION = 1

Destination = str | Path | io.BufferedIOBase


class DamagedFileError(ValueError):
    """A file is cut short or corrupted."""


@contextmanager
def reading(source: Destination, what: str) -> Iterator[None]:
    """Turn the errors of a broken zip, pickle or JSON file into one that names it."""
    try:
        yield
    except (zipfile.BadZipFile, pickle.UnpicklingError, EOFError, json.JSONDecodeError) as error:
        raise DamagedFileError(f"{source} is truncated, damaged or not a {what} ({error})") from error


@contextmanager
def open_zip(source: Destination, what: str) -> Iterator[zipfile.ZipFile]:
    """Open a whole zip for reading."""
    with reading(source, what), zipfile.ZipFile(source) as archive:
        # PyTorch's files are zips too, so a model that is cut short can pass for the last one inside it.
        if min((entry.header_offset for entry in archive.infolist()), default=0) > 0:
            raise zipfile.BadZipFile("its end is missing")
        yield archive


def check_model_file(source: Destination) -> None:
    """Refuse a zip that this release cannot load as a model, before anything in it is unpickled."""
    if isinstance(source, (str, os.PathLike)) and not Path(source).is_file():
        source = f"{source}.zip" if Path(f"{source}.zip").is_file() else source
    with open_zip(source, "saved model") as archive:
        if "data" not in archive.namelist():
            raise ValueError(f"{source} is a zip file, but not a saved model")
        data = json.loads(archive.read("data"))
    if "format_version" not in data:
        module = data.get("policy_class", {}).get("__module__")
        raise ValueError(f"{source} was saved by another algorithm: its policy comes from {module}")
    check_format_version(data["format_version"], "model")


def check_format_version(found: int, what: str) -> None:
    """Refuse a file that a later release wrote."""
    if found > FORMAT_VERSION:
        raise ValueError(
            f"This {what} was saved in format version {found}, but this release of sb3_fqf reads up to version "
            f"{FORMAT_VERSION}. Upgrade sb3_fqf to open it."
        )


@contextmanager
def atomic_write(destination: Destination, default_suffix: str = "") -> Iterator[io.BufferedIOBase]:
    """Open a file that takes the place of ``destination`` only once it is whole. An open stream is used as it is."""
    if not isinstance(destination, (str, os.PathLike)):
        yield destination
        return
    path = Path(destination)
    path = (path if path.suffix else Path(f"{path}{default_suffix}")).resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("w+b") as file:
            if path.is_file():
                shutil.copymode(path, partial)
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: Path, value: Any) -> None:
    """Write ``value`` atomically."""
    with atomic_write(path) as file:
        file.write(json.dumps(value, indent=2).encode() + b"\n")


def read_json(path: Path) -> Any:
    """Read a file that :func:`write_json` wrote, or that someone edited since."""
    with reading(path, "JSON file"):
        return json.loads(path.read_bytes())


def remove_partial_files(folder: Path) -> None:
    """Delete what a process killed in :func:`atomic_write` left. Nothing else may be writing in ``folder``."""
    for partial in folder.glob(f".{'[0-9a-f]' * 32}.partial"):
        partial.unlink()
