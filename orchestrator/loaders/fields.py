"""Builds a definition from YAML. Pydantic reads the values, and each problem gets its line."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from types import ModuleType
from typing import Any, TypeVar, get_args, get_origin

from pydantic import BaseModel, TypeAdapter, ValidationError

from warmfront.orchestrator.loaders.inputs import read_json
from warmfront.orchestrator.loaders.modules import defined_in
from warmfront.orchestrator.loaders.nodes import Node, read_yaml
from warmfront.orchestrator.loaders.source import FileError, Mistake
from warmfront.shared.definitions.agent import Agent
from warmfront.shared.definitions.hooks import Hook
from warmfront.shared.definitions.pipeline import AnyStep
from warmfront.shared.definitions.policies import Layer
from warmfront.shared.definitions.server_tools import SERVER_TOOLS
from warmfront.shared.definitions.tools import Tool
from warmfront.shared.errors import did_you_mean

M = TypeVar("M", bound=BaseModel)
_OTHER_WORDS = {
    "system": "instructions",
    "system_prompt": "instructions",
    "prompt": "task",
    "depends_on": "needs",
    "after": "needs",
    "for_each": "map_over",
    "schema": "output",
    "id": "name",
    "model_settings": "settings",
    "stop": "stop_sequences",
    "if": "when",
    "condition": "when",
    "max_iterations": "max_rounds",
}


class Mistakes:
    """Gathers mistakes that do not depend on one another, to report them together."""

    def __init__(self) -> None:
        self.found: list[Mistake] = []

    @contextmanager
    def noted(self) -> Iterator[None]:
        try:
            yield
        except FileError as error:
            self.found += error.mistakes

    def raise_any(self) -> None:
        if self.found:
            raise FileError(self.found)


class ModelBuilder:
    def __init__(
        self,
        modules: Sequence[ModuleType],
        agent: Callable[[Node], Agent],
        step: Callable[[Node], AnyStep],
    ) -> None:
        self._modules = modules
        self._finders: dict[str, Callable[[Node], Any]] = {
            **dict.fromkeys(("agent", "agents", "judge", "delegates"), agent),
            "tools": partial(self.from_app, Tool),
            "layers": partial(self.from_app, Layer),
            "hooks": partial(self.from_app, Hook),
            "output": self._output,
            "server_tools": self._server_tool,
            "extra_body": Node.data,
            "steps": step,
            "function": self._function,
            **dict.fromkeys(("when", "until"), self._condition),
        }
        self._named: dict[type, dict[str, list[Any]]] = {}

    def model(self, model: type[M], node: Node, also: Sequence[str] = (), **given: Any) -> M:
        """`also` names keys that the caller has read. `given` has the fields that it has built."""
        model.model_rebuild()
        what, mistakes, values = model.__name__, Mistakes(), dict(given)
        meant = set()
        for name, child in node.fields().items():
            if name in also or name in given:
                continue
            with mistakes.noted():
                if name not in model.model_fields:
                    known = [*model.model_fields, *also]
                    word = _OTHER_WORDS.get(name, name.lower())
                    meant.add(hint := did_you_mean(word, known))
                    hint = hint or f" It has: {', '.join(known)}."
                    raise node.keys[name].error(f"{what} has no field {name!r}.{hint}")
                values[name] = self._field(name, model.model_fields[name].annotation, child)
        has_gaps = bool(mistakes.found)
        try:
            built = model(**values)
        except ValidationError as error:
            for problem in _first_of_each_field(error):
                name = str(problem["loc"][0]) if problem["loc"] else ""
                # A field that is missing because of another mistake is not a second mistake.
                explained = name in node.fields() or did_you_mean(name, [name]) in meant
                if not ((problem["type"] == "missing" and explained) or (has_gaps and not name)):
                    mistakes.found.append(_located(what, name, problem, node))
            raise FileError(mistakes.found) from None
        mistakes.raise_any()
        return built

    def _field(self, name: str, annotation: Any, node: Node) -> Any:
        if node.is_plain and node.value == "":
            # An empty cap, taken for null, would lift the limit.
            raise node.place.error(f"{name} has no value. Give it one, or remove the line.")
        if node.is_null:
            return None
        find = self._finders.get(name)
        if _is_list(annotation):
            mistakes, members = Mistakes(), []
            for member in node.members():
                with mistakes.noted():
                    members.append((find or Node.text)(member))
            mistakes.raise_any()
            return members
        if find:
            return find(node)
        if get_origin(annotation) is dict:
            return {key: child.text() for key, child in node.fields().items()}
        if isinstance(annotation, type) and issubclass(annotation, BaseModel):
            return self.model(annotation, node)
        try:
            # pydantic reads text by the field: 007 as a name, 10_000 as a number, off as False.
            return TypeAdapter(annotation).validate_python(node.text())
        except ValidationError:
            return node.text() if node.number is None else node.number

    def from_app(self, kind: type[M], node: Node, others: Sequence[str] = ()) -> M:
        what = kind.__name__.lower()
        if not isinstance(node.value, str):
            raise node.place.error(f"Give the {what}'s name. Its definition goes in Python.")
        if kind not in self._named:
            self._named[kind] = {}
            for one in defined_in(self._modules, kind):
                self._named[kind].setdefault(dict(one)["name"], []).append(one)
        name, named = node.text(), self._named[kind]
        found: list[M] = named.get(name, [])
        if len(found) > 1:
            raise node.place.error(f"The app's modules define {len(found)} {what}s named {name!r}.")
        if found:
            return found[0]
        hint = did_you_mean(name, [*named, *others])
        if inspect.isfunction(self._variables().get(name)) and kind is not Agent:
            hint = f" The function of that name needs the @{what} decorator."
        elif "," in name:
            hint = " Write a list as [one, another]."
        elif not (self._modules or others):
            hint = " Name the module that defines it with `app:` in the file, or with --app."
        raise node.place.error(f"There is no {what} {name!r}.{hint}")

    def _function(self, node: Node) -> Any:
        if not isinstance(node.value, str):
            raise node.place.error("Give the function's name. Its definition goes in Python.")
        name = node.text()
        functions = {
            n: v for n, v in self._variables().items() if callable(v) and not isinstance(v, type)
        }
        if name not in functions:
            hint = did_you_mean(name, functions)
            if not self._modules:
                hint = " Name the module that defines it with `app:` in the file, or with --app."
            raise node.place.error(f"There is no function {name!r}.{hint}")
        return functions[name]

    def _condition(self, node: Node) -> Any:
        if isinstance(node.value, dict):
            return node.data(keep_spelling=True)
        if isinstance(node.value, list) or not node.text().isidentifier():
            raise node.place.error(
                "A condition is a function's name, or paths with values: {review.accepted: true}."
            )
        return self._function(node)

    def _server_tool(self, node: Node) -> BaseModel:
        """A name alone, a mapping with `name`, or a name with its options under it."""
        fields = {} if isinstance(node.value, str) else node.fields()
        if len(fields) == 1 and "name" not in fields:
            (name, options), place = next(iter(fields.items())), next(iter(node.keys.values()))
        elif fields and "name" not in fields:
            raise node.place.error("A server tool needs 'name'.")
        else:
            named = fields.get("name", node)
            name, options, place = named.text(), node, named.place
        if name not in SERVER_TOOLS:
            hint = did_you_mean(name, SERVER_TOOLS) or f" They are {', '.join(SERVER_TOOLS)}."
            raise place.error(f"There is no server tool {name!r}.{hint}")
        has_options = fields and not (options.is_null or options.value == "")
        return self.model(SERVER_TOOLS[name], options) if has_options else SERVER_TOOLS[name]()

    def _output(self, node: Node) -> type[BaseModel] | Any:
        if node.is_file and node.file.suffix.lower() == ".json":
            return _schema(read_json(node.file), node)
        if node.is_file or not isinstance(node.value, str):
            return _schema((read_yaml(node.file) if node.is_file else node).data(), node)
        models = {
            name: value
            for name, value in self._variables().items()
            if isinstance(value, type) and issubclass(value, BaseModel)
        }
        if (name := node.text()) not in models:
            raise node.place.error(
                f"output is a JSON Schema, or a pydantic model of the app, and it has no {name!r}."
                + (did_you_mean(name, models) or did_you_mean(name.title(), models))
            )
        return models[name]

    def _variables(self) -> dict[str, Any]:
        return {name: value for module in self._modules for name, value in vars(module).items()}


def _is_list(annotation: Any) -> bool:
    """Also one that may be unset."""
    kinds = get_args(annotation)
    is_optional = len(kinds) == 2 and kinds[1] is type(None)
    return get_origin(kinds[0] if is_optional else annotation) is tuple


def _schema(schema: Any, node: Node) -> Any:
    # JSON Schema ignores words that it does not know, so `{label: string}` would accept anything.
    telling = {"type", "properties", "enum", "const", "$ref", "anyOf", "oneOf", "allOf"}
    if not (isinstance(schema, dict) and telling & schema.keys()):
        raise node.place.error(
            "output is not a JSON Schema. Write, for example, "
            "{type: object, properties: {label: {type: string}}}."
        )
    return schema


def _first_of_each_field(error: ValidationError) -> list[Any]:
    """A union fails once for each of its members. The most telling of those is kept."""
    vague = ("is_subclass_of", "is_instance_of")
    chosen: dict[Any, Any] = {}
    for problem in sorted(error.errors(), key=lambda one: one["type"] in vague):
        is_number = isinstance(problem["input"], int | float) and problem["type"] != "literal_error"
        if is_number or problem["loc"][:1] not in chosen:
            chosen[problem["loc"][:1]] = problem
    return list(chosen.values())


def _located(what: str, name: str, problem: Mapping[str, Any], node: Node) -> Mistake:
    if problem["type"] == "missing":
        return Mistake(node.place, f"{what} needs {name!r}.")
    child, message = node.fields().get(name, node), problem["msg"].removeprefix("Value error, ")
    for step in problem["loc"][1:]:
        if isinstance(child.value, list) and isinstance(step, int) and step < len(child.value):
            child = child.value[step]
        elif isinstance(child.value, dict):
            child = child.value.get(step, child)
    message = message.replace("Input should", "it should").replace("Tuple should", "it should")
    message = message.replace(" after validation", "").rstrip(".")
    if problem["input"] is None:
        message = "a value is needed here. If you mean this text, quote it"
    elif problem["type"] == "string_pattern_mismatch":
        message = "use 1 to 64 letters, digits, _ and -"
    hint = ""
    if isinstance(child.value, str) and 0 < len(child.value) < 60:
        name += f" is {child.value!r}"
        choices = problem.get("ctx", {}).get("expected", "").split("'")[1::2]
        hint = did_you_mean(child.value.lower(), choices)
    stop = "" if message.endswith("?") else "."
    return Mistake(child.place, f"{name or what}: {message}{stop}{hint}")
