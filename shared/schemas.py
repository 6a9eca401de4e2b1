"""JSON Schema checks, for tool arguments and typed results."""

from __future__ import annotations

import json
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from warmfront.shared.text import shorten

if TYPE_CHECKING:
    from jsonschema.protocols import Validator

SHOWN_PROBLEMS = 5


def checked_schema(schema: dict[str, Any]) -> dict[str, Any]:
    """A private copy of a valid schema."""
    try:
        text = json.dumps(schema, allow_nan=False)
    except (TypeError, RecursionError) as error:
        raise ValueError(f"the schema is not JSON: {error}") from None
    if problem := _schema_problem(text):
        raise ValueError(f"not a valid JSON Schema: {problem}")
    copy: dict[str, Any] = json.loads(text)
    return copy


def problems_with(value: Any, schema: dict[str, Any]) -> str:
    """What is wrong with the value, in words for the model. Empty when it is valid."""
    errors = _validator(json.dumps(schema)).iter_errors(value)
    found = zip(range(SHOWN_PROBLEMS), errors, strict=False)
    return "; ".join(f"{error.json_path}: {shorten(error.message, 300)}" for _, error in found)


def with_defaults(value: Any, schema: dict[str, Any]) -> Any:
    """The value with what it leaves out filled in, unless a default would make it invalid."""

    def filled(part: Any, rule: Any) -> Any:
        if not isinstance(rule, dict) or not isinstance(part, dict | list):
            return part
        if (named := schema.get("$defs", {}).get(rule.get("$ref", "").split("/")[-1])) is not None:
            return filled(part, named)
        if len(kinds := [one for one in rule.get("anyOf", ()) if one != {"type": "null"}]) == 1:
            return filled(part, kinds[0])
        if isinstance(part, list):
            return [filled(item, rule.get("items")) for item in part]
        fields = rule.get("properties", {})
        given = {name: filled(item, fields.get(name)) for name, item in part.items()}
        missing = ((n, f) for n, f in fields.items() if n not in part and isinstance(f, dict))
        return given | {name: field["default"] for name, field in missing if "default" in field}

    complete = filled(value, schema)
    return value if complete == value or problems_with(complete, schema) else complete


@lru_cache(maxsize=8192)
def _schema_problem(text: str) -> str:
    from jsonschema import SchemaError

    try:
        _validator(text).check_schema(json.loads(text))
    except SchemaError as error:
        return f"{error.json_path}: {error.message}"
    return ""


@lru_cache(maxsize=8192)
def _validator(text: str) -> Validator:
    from jsonschema import Draft202012Validator, validators
    from referencing import Registry

    schema = json.loads(text)
    # An empty registry, so that a "$ref" to a URL is never fetched.
    return validators.validator_for(schema, Draft202012Validator)(schema, registry=Registry())
