"""Hooks: a user's functions that see a value on its way through the loop."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, Literal

from pydantic import Field

from warmfront.shared.definitions.base import Definition, Name, Seconds
from warmfront.shared.definitions.bindings import binding_of
from warmfront.shared.errors import InvalidRequest

HookPoint = Literal["message", "before_tool", "after_tool", "answer"]
PARAMETERS: dict[HookPoint, tuple[str, ...]] = {
    "message": ("ctx", "text"),
    "before_tool": ("ctx", "call"),
    "after_tool": ("ctx", "call", "text"),
    "answer": ("ctx", "text"),
}


class Block(Exception):
    """Raise it in a hook, with a reason, to stop the value."""


class Retry(Exception):
    """Raise it in a hook, with what the model should do differently."""


class Hook(Definition):
    """Like a tool, it travels by name."""

    name: Name
    on: HookPoint
    function: Callable[..., Any] | None = Field(default=None, exclude=True, repr=False)
    timeout_seconds: Seconds = 60
    binding: str | None = None
    """As for a `Tool`."""


def hook(on: HookPoint, /, **options: Any) -> Callable[[Callable[..., Any]], Hook]:
    """Make a `Hook` of a function, sync or async. It returns a new value, or `None` to keep it."""
    if on not in PARAMETERS:
        points = ", ".join(map(repr, PARAMETERS))
        raise InvalidRequest(f'Say where the hook runs, as in @hook("message"): {points}.')

    def build(function: Callable[..., Any]) -> Hook:
        name = getattr(getattr(function, "func", function), "__name__", type(function).__name__)
        require_parameters(f"Hook {name!r}", function, PARAMETERS[on])
        fields = {"name": name, "binding": binding_of(function), **options}
        return Hook(on=on, function=function, **fields)

    return build


def require_parameters(what: str, function: Callable[..., Any], names: tuple[str, ...]) -> None:
    try:
        inspect.signature(function).bind(*names)
    except TypeError:
        raise InvalidRequest(f"{what} must take ({', '.join(names)}).") from None
