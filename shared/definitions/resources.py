"""Something that tools share and that must be closed, such as a database's pool."""

from __future__ import annotations

import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from dataclasses import dataclass
from typing import Any, Generic, TypeVar, overload

from warmfront.shared.errors import InvalidRequest

T = TypeVar("T")


@dataclass(frozen=True)
class Resource(Generic[T]):
    """`ctx.resource(...)` gives its value, or for an async one an awaitable of that."""

    generator: Callable[[], Any]


@overload
def resource(generator: Callable[[], AsyncIterator[T]], /) -> Resource[Awaitable[T]]: ...
@overload
def resource(generator: Callable[[], Iterator[T]], /) -> Resource[T]: ...
def resource(generator: Callable[[], Any], /) -> Resource[Any]:
    """Make a `Resource` of a function that opens something, yields it, and closes it."""
    if not (inspect.isgeneratorfunction(generator) or inspect.isasyncgenfunction(generator)):
        name = getattr(generator, "__name__", type(generator).__name__)
        raise InvalidRequest(f"Resource {name!r} must be a function that yields its value.")
    return Resource(generator)
