"""What a user's function is told about the job that it runs for."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Generic, NamedTuple, get_args, get_origin, get_type_hints

from pydantic import TypeAdapter, ValidationError
from pydantic_core import to_json
from typing_extensions import TypeVar

from warmfront.shared.definitions.base import problems_of
from warmfront.shared.definitions.resources import Resource
from warmfront.shared.errors import InvalidRequest
from warmfront.shared.text import digest
from warmfront.shared.user_code.resources import Resources

Deps = TypeVar("Deps", default=Any)
T = TypeVar("T")


@dataclass(frozen=True)
class RunContext(Generic[Deps]):
    """Annotate a parameter with it. With `RunContext[MyDeps]`, `deps` is validated as that type."""

    deps: Deps = field(default_factory=dict, repr=False)  # type: ignore[assignment]
    tenant: str | None = None
    session_id: str = ""
    job_id: str = ""
    call_id: str = ""
    """The same each time that one call is tried, and different for every other call."""
    agent: str = ""
    resources: Resources = field(default_factory=Resources, repr=False, compare=False)

    def resource(self, resource: Resource[T]) -> T:
        if not isinstance(resource, Resource):
            raise InvalidRequest("ctx.resource takes a function that is decorated with @resource.")
        value: T = self.resources.get(resource)
        return value


def call_id(run: str, *call: str) -> str:
    return digest(run, *call)[:32]


class WrongDeps(InvalidRequest):
    """They do not fit the type that a function declares."""


class ContextParameter(NamedTuple):
    name: str
    deps_type: TypeAdapter[Any] | None = None

    def value(self, context: RunContext) -> RunContext:
        if self.deps_type is None:
            return context
        try:
            return replace(context, deps=self.deps_type.validate_json(to_json(context.deps)))
        except ValidationError as error:
            raise WrongDeps(f"The job's deps do not fit: {problems_of(error)}") from None


def context_parameter(function: Callable[..., Any]) -> ContextParameter | None:
    """The parameter that is annotated as a `RunContext`, if there is one."""
    try:
        parameters = inspect.signature(function).parameters
    except ValueError:  # Some built-in functions have no signature.
        return None
    for name, parameter in parameters.items():
        annotation = _evaluated(parameter.annotation, function)
        for one in (annotation, *get_args(annotation)):
            if one is RunContext:
                return ContextParameter(name)
            if get_origin(one) is RunContext:
                return ContextParameter(name, TypeAdapter(get_args(one)[0]))
    return None


def _evaluated(annotation: Any, function: Callable[..., Any]) -> Any:
    if not isinstance(annotation, str):
        return annotation
    written = inspect.unwrap(getattr(function, "func", function))
    names = vars(inspect.getmodule(written) or inspect)

    def holder() -> None: ...

    holder.__annotations__ = {"one": annotation}
    try:
        return get_type_hints(holder, getattr(written, "__globals__", names))["one"]
    except NameError:  # It was imported only for type checkers.
        return RunContext if re.search(r"\bRunContext\b", annotation) else None
