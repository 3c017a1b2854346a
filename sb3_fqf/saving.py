"""Writing files so that a crash cannot damage them, and the version of their format."""

import io
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

#: Stamped in every saved model, policy and replay buffer. Raise it, and migrate on load, when their contents change.
FORMAT_VERSION = 1

Destination = str | Path | io.BufferedIOBase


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
        with partial.open("wb") as file:
            if path.is_file():
                shutil.copymode(path, partial)
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
