"""Mends the slips that models make in JSON, where only one reading fits the schema."""

from __future__ import annotations

import copy
import json
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from warmfront.shared.json_schema.validation import Json, errors_in, problems_with
from warmfront.shared.text import digest

if TYPE_CHECKING:
    from jsonschema import ValidationError

ROUNDS = 6
_LEGAL_NAME = re.compile(r"[a-zA-Z0-9_.-]{1,64}")
_DROP = object()


def legal_name(name: str) -> str:
    """A property's name as every provider takes it. `mended` turns it back."""
    if _LEGAL_NAME.fullmatch(name):
        return name
    return f"{re.sub(r'[^a-zA-Z0-9_.-]+', '_', name).strip('_')[:56]}_{digest(name)[:4]}"


def mended(value: Any, schema: Json) -> Any:
    """A value that fits is left as it is, and so is one that mending does not make fit."""
    names = {legal_name(n): n for n in _property_names(schema) if not _LEGAL_NAME.fullmatch(n)}
    original = _renamed(value, names) if names else value
    holder = [original]
    for round in range(ROUNDS):
        errors = list(errors_in(holder[0], schema))
        if not errors:
            return holder[0]
        # One error may hold another's place, so only the outermost of those is mended in a round.
        changes = {path: new for error in errors for path, new in _changes(error)}
        holder = holder if round else copy.deepcopy(holder)
        for path, new in changes.items():
            if not any(path[:n] in changes for n in range(len(path))):
                _put(holder, (0, *path), _renamed(new, names))
        if not changes:
            break
    return original


def _changes(error: ValidationError) -> Iterator[tuple[tuple[Any, ...], Any]]:
    path, value = tuple(error.absolute_path), error.instance
    if value is None and path and isinstance(path[-1], str):
        yield path, _DROP  # If it was required, the next round finds it missing.
    elif error.validator == "type":
        for reading in _readings(value):
            if not problems_with(reading, {"type": error.validator_value}):
                yield path, reading
                break
    elif error.validator == "enum" and isinstance(choices := error.validator_value, list):
        alike = [one for one in choices if str(one).casefold() == str(value).strip().casefold()]
        yield from [(path, alike[0])] if len(alike) == 1 else []
    elif error.context:
        # Of a union, the branch that the value has the shape of, or else the first that can be met.
        inner = sorted(error.context, key=lambda one: not one.relative_path)
        branch = next((one.relative_schema_path[0] for one in inner if any(_changes(one))), None)
        for one in inner:
            yield from _changes(one) if one.relative_schema_path[0] == branch else ()


def _readings(value: Any) -> Iterator[Any]:
    if isinstance(value, str):
        text = value.strip()
        try:
            text = text.lower() if text in ("True", "False") else text
            yield json.loads(text, strict=False, parse_constant=int)
        except (ValueError, RecursionError):
            if text.startswith(("[", "{")) or "," in text or not text:
                return  # Broken JSON, or several items: neither is one item.
    elif isinstance(value, int) and not isinstance(value, bool):
        yield str(value)
    if isinstance(value, str | dict):
        yield [value]


def _put(holder: Any, path: tuple[Any, ...], new: Any) -> None:
    for step in path[:-1]:
        holder = holder[step]
    if new is _DROP:
        del holder[path[-1]]
    else:
        holder[path[-1]] = new


def _property_names(schema: Any) -> Iterator[str]:
    if isinstance(schema, dict) and isinstance(properties := schema.get("properties"), dict):
        yield from properties
    if isinstance(schema, dict | list):
        for part in schema.values() if isinstance(schema, dict) else schema:
            yield from _property_names(part)


def _renamed(value: Any, names: dict[str, str]) -> Any:
    if isinstance(value, dict):
        return {names.get(name, name): _renamed(item, names) for name, item in value.items()}
    return [_renamed(item, names) for item in value] if isinstance(value, list) else value
