"""The functions of steps and conditions. Like tools, they travel by name."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Annotated, Any, get_type_hints

from pydantic import BeforeValidator, Field, PlainSerializer, PlainValidator
from pydantic_core import PydanticSerializationError, to_jsonable_python

from warmfront.shared.definitions.base import Definition
from warmfront.shared.definitions.bindings import binding_of
from warmfront.shared.definitions.context import context_parameter
from warmfront.shared.definitions.signatures import as_written
from warmfront.shared.definitions.tools import Tool

_STORED = "$function"


class Function(Definition):
    name: str
    origin: str
    binding: str | None = None
    """Both as for a `Tool`."""
    parameters: dict[str, bool]
    """Those that a job fills in, and whether each is required."""
    takes_any: bool = False
    """Whether it has `**keywords`, which get the step's other needs."""
    function: Callable[..., Any] | None = Field(default=None, exclude=True, repr=False)

    @classmethod
    def of(cls, function: Callable[..., Any]) -> Function:
        if isinstance(function, Tool) and function.function:
            function = as_written(function.function)
        written = _written(function)
        name = getattr(written, "__name__", type(written).__name__)
        if inspect.isasyncgenfunction(written):
            raise ValueError(f"{name} must return its result, and cannot yield it")
        context = context_parameter(function)
        given = {*getattr(function, "keywords", ()), context and context.name}
        free = [p for p in inspect.signature(function).parameters.values() if p.name not in given]
        for one in free:
            if one.kind is one.POSITIONAL_ONLY:
                raise ValueError(f"the parameter {one.name!r} of {name} cannot be passed by name")
        named = [p for p in free if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
        return cls(
            name=name,
            origin=getattr(written, "__qualname__", type(written).__qualname__),
            binding=binding_of(function),
            parameters={one.name: one.default is one.empty for one in named},
            takes_any=any(one.kind is one.VAR_KEYWORD for one in free),
            function=function,
        )

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        if self.function is None:
            raise TypeError(f"{self.name} has no function in this process.")
        return self.function(*arguments, **keywords)


def annotations_of(function: Callable[..., Any]) -> dict[str, Any]:
    """By parameter, and "return". One that names what only type checkers import is left out."""
    written = inspect.unwrap(_written(function))
    routine = written if inspect.isroutine(written) else type(written).__call__
    found: dict[str, Any] = {}
    for name, annotation in getattr(routine, "__annotations__", {}).items():

        def holder() -> None: ...

        holder.__annotations__ = {name: annotation}
        try:
            names = getattr(routine, "__globals__", {})
            found |= get_type_hints(holder, names, include_extras=True)
        except NameError:
            continue
    return found


def _written(function: Callable[..., Any]) -> Callable[..., Any]:
    return function.func if isinstance(function, functools.partial) else function


def _function(value: Any) -> Any:
    if isinstance(value, str):
        raise ValueError("give the function itself, and not its name")
    return Function.of(value) if callable(value) and not isinstance(value, Function) else value


def _condition(value: Any) -> dict[str, Any] | Function:
    if callable(value):
        return value if isinstance(value, Function) else Function.of(value)
    if not (isinstance(value, Mapping) and value and all(isinstance(p, str) for p in value)):
        raise ValueError('a condition is a function, or paths with values: {"step.field": "yes"}')
    if _STORED in value:
        return Function(**value[_STORED])
    try:
        return {path.strip("{} "): to_jsonable_python(one) for path, one in value.items()}
    except PydanticSerializationError as error:
        raise ValueError(f"a condition's values are JSON: {error}") from None


def _stored(condition: dict[str, Any] | Function) -> dict[str, Any]:
    return {_STORED: condition.model_dump()} if isinstance(condition, Function) else condition


StepFunction = Annotated[Function, BeforeValidator(_function)]
Condition = Annotated[
    dict[str, Any] | Function, PlainValidator(_condition), PlainSerializer(_stored)
]
