"""Reads a tool's name, description and input schema from a typed function."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import ArgsKwargs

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

    for parameter in inspect.signature(function).parameters.values():
        if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.VAR_POSITIONAL):
            raise InvalidRequest(
                f"Tool {function.__name__!r}: {parameter.name!r} cannot be passed by name."
            )

    @functools.wraps(function)
    def collect(**arguments: Any) -> dict[str, Any]:
        return arguments

    converter: TypeAdapter[Any] = TypeAdapter(collect)  # type: ignore[arg-type]

    @functools.wraps(function)
    def call(**arguments: Any) -> Any:
        try:
            converted = converter.validate_python(ArgsKwargs((), arguments))
        except ValidationError as error:
            problems = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
            raise BadArguments("; ".join(problems)) from None
        return function(**converted)

    schema = converter.json_schema(schema_generator=_WithoutTitles)
    docstring = docstring_parser.parse(inspect.getdoc(function) or "")
    for documented in docstring.params:
        if documented.arg_name in schema["properties"] and documented.description:
            described = schema["properties"][documented.arg_name]
            described.setdefault("description", documented.description)
    returns = docstring.returns.description if docstring.returns else None
    paragraphs = [(docstring.description or "").strip(), returns and f"Returns: {returns}"]
    return {
        "name": function.__name__,
        "description": "\n\n".join(filter(None, paragraphs)),
        "input_schema": schema,
        "function": call,
    }
