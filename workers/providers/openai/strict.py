"""A typed result's schema for OpenAI's strict mode, in which every property is required."""

from __future__ import annotations

from typing import Any

from warmfront.shared.json_schema.validation import Json
from warmfront.workers.providers.output_schema import Dialect, enforceable

_DIALECT = Dialect(closed=True, keywords=("minimum", "maximum", "minItems", "maxItems"))
_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean", type(None): "null"}


def strict_schema(schema: Json) -> Json | None:
    reduced = enforceable(schema, _DIALECT)
    if not reduced or reduced.get("type") != "object" or _needs_an_omission(schema):
        return None
    return _all_required(reduced)


def is_strict(schema: Json) -> bool:
    return strict_schema(schema) == schema


def _needs_an_omission(node: Any) -> bool:
    """Whether a property has no default and cannot be null, so that the model would invent it."""
    if isinstance(node, list):
        return any(map(_needs_an_omission, node))
    if not isinstance(node, dict):
        return False
    properties = node.get("properties")
    if not isinstance(properties, dict):
        return any(map(_needs_an_omission, node.values()))
    optional = (rule for name, rule in properties.items() if name not in node.get("required", ()))
    inner = [*properties.values(), *(part for part in node.values() if part is not properties)]
    return not all(map(_has_a_blank, optional)) or _needs_an_omission(inner)


def _has_a_blank(rule: Any) -> bool:
    if not isinstance(rule, dict):
        return False
    is_nullable = "null" in rule.get("type", ()) or any(map(_has_a_blank, rule.get("anyOf", ())))
    return is_nullable or rule.get("default") is not None


def _all_required(node: Json) -> Json:
    if "enum" in node and "type" not in node:
        return {"type": list(dict.fromkeys(_TYPES[type(value)] for value in node["enum"])), **node}
    strict = dict(node)
    for name in node.keys() & {"properties", "$defs"}:
        strict[name] = {key: _all_required(rule) for key, rule in node[name].items()}
    if "properties" in node:
        strict["required"] = list(node["properties"])
    if "items" in node:
        strict["items"] = _all_required(node["items"])
    if "anyOf" in node:
        strict["anyOf"] = list(map(_all_required, node["anyOf"]))
    return strict
