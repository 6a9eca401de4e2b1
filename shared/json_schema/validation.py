"""JSON Schema checks, for tool arguments and typed results."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator
from fractions import Fraction
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any

from warmfront.shared.text import shorten

if TYPE_CHECKING:
    from jsonschema import ValidationError
    from jsonschema.protocols import Validator

SHOWN_PROBLEMS = 5
MATCH_SECONDS = 1.0
Json = dict[str, Any]


def checked_schema(schema: Json) -> Json:
    """A private copy of a valid schema."""
    try:
        text = json.dumps(schema, allow_nan=False)
    except (TypeError, RecursionError) as error:
        raise ValueError(f"the schema is not JSON: {error}") from None
    if problem := _schema_problem(text):
        raise ValueError(f"not a valid JSON Schema: {problem}")
    copy: Json = json.loads(text)
    return copy


def errors_in(value: Any, schema: Json) -> Iterator[ValidationError]:
    return _validator(json.dumps(schema)).iter_errors(value)


def problems_with(value: Any, schema: Json) -> str:
    """What is wrong with the value, in words for the model. Empty when it is valid."""
    found = zip(range(SHOWN_PROBLEMS), errors_in(value, schema), strict=False)
    return "; ".join(f"{error.json_path}: {_explained(error)}" for _, error in found)


def _explained(error: ValidationError) -> str:
    reasons = dict.fromkeys(shorten(inner.message, 100) for inner in error.context or ())
    return shorten(error.message, 300) + (f" ({', or '.join(list(reasons)[:4])})" * bool(reasons))


def with_defaults(value: Any, schema: Json) -> Any:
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


def upgraded(schema: Json, *, sort_keys: bool = False) -> Json:
    """In JSON Schema 2020-12, which providers ask for and many schemas predate."""

    def upgrade(node: Json) -> Json:
        for flag, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
            if isinstance(node.get(flag), bool) and node.pop(flag) and bound in node:
                node[flag] = node.pop(bound)
        if node.get("type") == "array" and isinstance(node.get("items"), list):
            node["prefixItems"] = node.pop("items")
            node["items"] = node.pop("additionalItems", True)
        return node

    current: Json = json.loads(json.dumps(schema, sort_keys=sort_keys), object_hook=upgrade)
    return current


@lru_cache(maxsize=8192)
def _schema_problem(text: str) -> str:
    from jsonschema import SchemaError

    schema = json.loads(text)
    try:
        # With no format checker, since that holds patterns to Python's dialect.
        _dialect_of(schema).check_schema(schema, format_checker=None)
    except SchemaError as error:
        return f"{error.json_path}: {error.message}"
    return ""


@lru_cache(maxsize=8192)
def _validator(text: str) -> Validator:
    from referencing import Registry

    schema = json.loads(text)
    dialect = _extended(_dialect_of(schema))
    schema.pop("$schema", None)  # A reference to the root would go back to the stock validator.
    # An empty registry, so that a "$ref" to a URL is never fetched.
    validator: Validator = dialect(schema, registry=Registry())
    return validator


def _dialect_of(schema: Json) -> Any:
    from jsonschema import Draft202012Validator, validators

    return validators.validator_for(schema, Draft202012Validator)


@cache
def _extended(dialect: Any) -> Any:
    """With patterns such as \\p{L}, decimal multiples and OpenAPI's `nullable`."""
    from jsonschema import ValidationError, validators

    def pattern(validator: Any, wanted: str, value: Any, schema: Json) -> Iterator[Any]:
        if isinstance(value, str) and not _matches(wanted, value):
            yield ValidationError(f"{value!r} does not match {wanted!r}")

    def by_pattern(validator: Any, rules: Json, value: Any, schema: Json) -> Iterator[Any]:
        for name in value if isinstance(value, dict) else ():
            for wanted, rule in rules.items():
                if _matches(wanted, name):
                    yield from validator.descend(value[name], rule, path=name, schema_path=wanted)

    def additional(validator: Any, rule: Any, value: Any, schema: Json) -> Any:
        if isinstance(value, dict) and (patterns := schema.get("patternProperties")):
            value = {n: v for n, v in value.items() if not any(_matches(p, n) for p in patterns)}
            schema = {"properties": schema.get("properties", {})}
        return dialect.VALIDATORS["additionalProperties"](validator, rule, value, schema)

    def multiple(validator: Any, unit: Any, value: Any, schema: Json) -> Iterator[Any]:
        is_number = validator.is_type(value, "number") and abs(value) < math.inf
        if is_number and Fraction(str(value)) % Fraction(str(unit)):
            yield ValidationError(f"{value!r} is not a multiple of {unit}")

    def nullable(validator: Any, types: Any, value: Any, schema: Json) -> Any:
        is_allowed = value is None and schema.get("nullable") is True
        return () if is_allowed else dialect.VALIDATORS["type"](validator, types, value, schema)

    keywords = {
        "multipleOf": multiple,
        "type": nullable,
        "pattern": pattern,
        "patternProperties": by_pattern,
        "additionalProperties": additional,
    }
    return validators.extend(dialect, keywords)  # type: ignore[no-untyped-call]


def _matches(pattern: str, text: str) -> bool:
    import regex

    try:
        return regex.search(pattern, text, timeout=MATCH_SECONDS) is not None
    except regex.error:
        return True  # Whoever wrote a pattern that we cannot read is left to apply it.
    except TimeoutError:
        return False
