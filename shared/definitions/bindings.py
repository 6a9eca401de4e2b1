"""A digest of the values that a function carries with it, which cannot travel to a worker."""

from __future__ import annotations

import contextlib
import functools
import inspect
import linecache
import sys
import sysconfig
import traceback
from collections.abc import Callable, Iterator, Mapping
from datetime import date, time, timedelta
from enum import Enum
from itertools import islice
from numbers import Number
from pathlib import PurePath
from types import ModuleType, SimpleNamespace
from typing import Any
from uuid import UUID

from warmfront.shared.text import digest

LEVELS = 6
MEMBERS = 200
_PLAIN = (str, bytes, Number, Enum, UUID, PurePath, date, time, timedelta, type(None))
_READABLE = (
    Mapping,
    list,
    tuple,
    set,
    frozenset,
    functools.partial,
    SimpleNamespace,
    type,
    ModuleType,
)
OPAQUE = "?"


def binding_of(function: Callable[..., Any] | None) -> str | None:
    """Of a partial's arguments, a closure's variables or a method's object. `None` if it has none.

    What a library's object holds, such as a connection's user, cannot be compared. The statement
    that made the function stands in for it, and the digest then begins with `OPAQUE`.
    """
    seen: set[int] = set()
    opaque: set[type] = set()

    def describe(value: Any, levels: int) -> str:
        if isinstance(value, _PLAIN):
            return ascii(value)
        if not levels or id(value) in seen:
            return ""
        seen.add(id(value))
        if not (isinstance(value, _READABLE) or inspect.isroutine(value) or _is_users(type(value))):
            opaque.add(type(value))
        if isinstance(value, set | frozenset):
            members = sorted(ascii(member) for member in value if isinstance(member, _PLAIN))
        else:
            members = [describe(held, levels - 1) for held in islice(_held(value), MEMBERS)]
        return digest(getattr(value, "__name__", "") if inspect.isroutine(value) else "", *members)

    if not any(True for _ in _held(function)):
        return None
    values = describe(function, LEVELS)
    return OPAQUE + digest(values, _making_statement())[:16] if opaque else values[:16]


def _making_statement() -> str:
    """The running top-level line, which is the same in processes that import one module."""
    frames = (
        frame for frame, _ in traceback.walk_stack(None) if frame.f_code.co_name == "<module>"
    )
    frame = next(frames, None)
    return linecache.getline(frame.f_code.co_filename, frame.f_lineno).strip() if frame else ""


def _held(value: Any) -> Iterator[Any]:
    if isinstance(value, functools.partial):
        yield from (value.func, value.args, value.keywords)
    elif inspect.ismethod(value):
        yield value.__self__
    elif inspect.isfunction(value):
        if "<" in value.__qualname__:  # A local function or a lambda may bind through defaults.
            yield from value.__defaults__ or ()
            yield from (value.__kwdefaults__ or {}).values()
        yield from (held for name, held in vars(value).items() if not name.startswith("__"))
        for cell in value.__closure__ or ():
            with contextlib.suppress(ValueError):  # It has not been assigned yet.
                yield cell.cell_contents
    elif isinstance(value, Mapping):
        yield from (part for item in list(value.items()) for part in item)
    elif isinstance(value, list | tuple):
        yield from value
    elif isinstance(value, SimpleNamespace) or _is_users(type(value)):
        yield from getattr(value, "__dict__", {}).values()
        yield from (getattr(value, name, None) for name in getattr(value, "__slots__", ()))


def _is_users(kind: type) -> bool:
    package = kind.__module__.partition(".")[0]
    path = getattr(sys.modules.get(kind.__module__), "__file__", None) or ""
    is_installed = path.startswith(sysconfig.get_path("purelib"))
    # The user's own package may be installed too, and its records are then what tell users apart.
    is_record = hasattr(kind, "__dataclass_fields__") or hasattr(kind, "__pydantic_fields__")
    return package not in sys.stdlib_module_names and (is_record or not is_installed)
