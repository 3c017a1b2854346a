"""Lets a subclass add keyword arguments without writing its parent's long signature again."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])


def extends_signature(parent: Callable[..., Any]) -> Callable[[Function], Function]:
    """Show ``parent``'s parameters in place of ``*args`` and ``**kwargs``, in ``help`` and ``inspect.signature``."""

    def decorate(function: Function) -> Function:
        inherited = inspect.signature(parent)
        added = [p for p in inspect.signature(function).parameters.values() if p.kind is p.KEYWORD_ONLY]
        function.__signature__ = inherited.replace(parameters=[*inherited.parameters.values(), *added])  # type: ignore[attr-defined]
        return function

    return decorate
