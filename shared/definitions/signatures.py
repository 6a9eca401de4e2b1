"""Reads a tool's name, description and input schema from a typed function."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import to_json

from warmfront.shared.definitions.base import problems_of
from warmfront.shared.definitions.context import ContextParameter, context_parameter
from warmfront.shared.errors import InvalidRequest


class BadArguments(Exception):
    """The model's arguments do not fit the function. It did not run."""


class _WithoutTitles(GenerateJsonSchema):
    """Titles only repeat the names, and each is paid for on every call."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def describe_function(function: Callable[..., Any]) -> dict[str, Any]:
    """`Tool` fields. The function among them turns JSON arguments into the annotated types."""
    import docstring_parser

    bound, described = _parts_of(function)
    name = getattr(described, "__name__", type(described).__name__)
    signature = inspect.signature(described)
    context = context_parameter(function)
    given = {context.name} if context else set()
    free = inspect.signature(function).parameters.keys() - bound.keys() - given
    parameters = [one for one in signature.parameters.values() if one.name in free]
    if problem := _problem_with(described, parameters):
        raise InvalidRequest(f"Tool {name!r}: {problem}")

    @functools.wraps(described if inspect.isroutine(described) else type(described).__call__)
    def collect(**arguments: Any) -> dict[str, Any]:
        return arguments

    collect.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    collect.__annotations__ = {p.name: p.annotation for p in parameters if p.annotation != p.empty}
    converter: TypeAdapter[Any] = TypeAdapter(collect)  # type: ignore[arg-type]

    @functools.wraps(function)
    def call(**arguments: Any) -> Any:
        unconverted = {name: arguments.pop(name) for name in given}
        try:
            converted = converter.validate_json(to_json(arguments))
        except ValidationError as error:
            raise BadArguments(problems_of(error)) from None
        return function(**(converted | unconverted | bound))

    vars(call).update(as_written=function, context_parameter=context)
    call.__qualname__ = getattr(described, "__qualname__", type(described).__qualname__)
    schema = converter.json_schema(schema_generator=_WithoutTitles)
    docstring = docstring_parser.parse(inspect.getdoc(described) or "")
    for documented in docstring.params:
        if documented.arg_name in schema["properties"] and documented.description:
            argument = schema["properties"][documented.arg_name]
            argument.setdefault("description", documented.description)
    returns = docstring.returns.description if docstring.returns else None
    paragraphs = [(docstring.description or "").strip(), returns and f"Returns: {returns}"]
    return {
        "name": name,
        "description": "\n\n".join(filter(None, paragraphs)),
        "input_schema": schema,
        "function": call,
    }


def as_written(function: Callable[..., Any]) -> Callable[..., Any]:
    """Without our conversion of arguments, and with the user's own decorators."""
    return getattr(function, "as_written", function)


def context_parameter_of(function: Callable[..., Any]) -> ContextParameter | None:
    """Of a tool's function. Reading annotations is slow, so ours remember it."""
    if hasattr(function, "as_written"):
        found: ContextParameter | None = vars(function)["context_parameter"]
        return found
    return context_parameter(function)


def _parts_of(function: Callable[..., Any]) -> tuple[dict[str, Any], Callable[..., Any]]:
    """What a partial has bound by name, which is not the model's to set, and what it calls."""
    if isinstance(function, functools.partial):
        return function.keywords, function.func
    return {}, function


def _problem_with(function: Callable[..., Any], parameters: list[inspect.Parameter]) -> str | None:
    if inspect.isasyncgenfunction(function):
        return "a tool returns its result, and cannot yield it."
    if parameters and parameters[0].name in ("self", "cls"):
        return "make a tool of a method once it has an object: tool(shop.find_order)."
    for parameter in parameters:
        if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.VAR_POSITIONAL):
            return f"{parameter.name!r} cannot be passed by name."
    return None
