"""Argument checks whose errors name the argument, what it must be and what it was."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Real
from typing import Any

import numpy as np


def number(name: str, value: Any, low: float = 0, high: float = math.inf, *, above: bool = False) -> float:
    """Return ``value`` as a finite float in ``[low, high]``, or in ``(low, high]`` with ``above``."""
    if not (_is_within(value, low, high) and (value > low or not above)):
        raise ValueError(f"`{name}` must be a finite number {_describe(low, high, above)}, not {value!r}")
    return float(value)


def integer(name: str, value: Any, low: int = 1, high: float = math.inf) -> int:
    """Return ``value`` as an int in ``[low, high]``. A whole float, such as ``1e6``, counts."""
    if not (_is_within(value, low, high) and value == int(value)):
        raise ValueError(f"`{name}` must be a whole number {_describe(low, high)}, not {value!r}")
    return int(value)


def flag(name: str, value: Any) -> bool:
    """Return ``value`` as a bool. Text is refused, since ``"False"`` would count as true."""
    if value not in (False, True):
        raise ValueError(f"`{name}` must be True or False, not {value!r}")
    return bool(value)


def _is_within(value: Any, low: float, high: float) -> bool:
    return isinstance(value, Real) and math.isfinite(value) and low <= float(value) <= high


def _describe(low: float, high: float, above: bool = False) -> str:
    lower = [f"{'>' if above else '>='} {low}"] if low > -math.inf else []
    upper = [f"<= {high}"] if high < math.inf else []
    return " and ".join(lower + upper) or "of either sign"


def all_finite(value: Any) -> bool:
    """Whether an array, or every array in a dict, is free of NaN and infinity."""
    if isinstance(value, dict):
        return all(map(all_finite, value.values()))
    array = np.asarray(value)
    return array.dtype.kind != "f" or bool(np.isfinite(array).all())


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Around imports: say which of the package's extras holds a missing module."""
    try:
        yield
    except ModuleNotFoundError as error:
        message = f'{error}. It comes with the {extra} extra: pip install "sb3_fqf[{extra}]"'
        raise ModuleNotFoundError(message, name=error.name) from error
