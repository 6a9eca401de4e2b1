"""A tool's input schema as Claude and GPT take it. Arguments are checked against the original."""

from __future__ import annotations

import json
from typing import Any

from warmfront.shared.json_schema.mending import legal_name
from warmfront.shared.json_schema.validation import Json, upgraded
from warmfront.shared.text import shorten

COMBINERS = ("allOf", "anyOf", "oneOf")
LEVELS = 8


def adapted(schema: Json) -> Json:
    """One that they take already keeps its bytes."""
    current = upgraded(schema)
    renamed: Json = _with_legal_names(_flattened(current, current, LEVELS))
    return renamed


def _flattened(node: Any, root: Json, levels: int) -> Json:
    """One object with the properties of all its branches, and a word on how they go together."""
    if not isinstance(node, dict) or not levels:
        return {}
    flat = {name: part for name, part in node.items() if name not in (*COMBINERS, "$ref")}
    every = [*node.get("allOf", ()), *([_referred(node["$ref"], root)] if "$ref" in node else [])]
    for branch in every:
        flat = _merged(flat, [_flattened(branch, root, levels - 1)])
    for combiner, how_many in (("anyOf", "at least"), ("oneOf", "exactly")):
        if branches := [_flattened(one, root, levels - 1) for one in node.get(combiner, ())]:
            forms = "; ".join(map(_form, branches))
            note = shorten(f"Give {how_many} one of these sets of arguments: {forms}.", 1_000)
            flat = _merged(flat, branches)
            flat["description"] = f"{flat.get('description', '')} {note}".strip()
    return flat


def _merged(flat: Json, branches: list[Json]) -> Json:
    properties = dict(flat.get("properties", {}))
    for name in dict.fromkeys(name for one in branches for name in one.get("properties", ())):
        rules = (one["properties"][name] for one in branches if name in one.get("properties", ()))
        distinct = list({json.dumps(rule, sort_keys=True): rule for rule in rules}.values())
        own = properties.get(name)
        rule = distinct[0] if len(distinct) == 1 else {"anyOf": distinct}
        properties[name] = rule | own if isinstance(own, dict) and isinstance(rule, dict) else rule
    first, *others = (one.get("required", []) for one in branches)
    needed = [*flat.get("required", ()), *(n for n in first if all(n in rest for rest in others))]
    required = {"required": list(dict.fromkeys(needed))} if needed else {}
    return {**flat, "properties": properties, **required}


def _form(branch: Json) -> str:
    def named(name: str) -> str:
        rule = branch.get("properties", {}).get(name)
        fixed = isinstance(rule, dict) and "const" in rule
        return legal_name(name) + (f"={json.dumps(rule['const'])}" if fixed else "")

    return ", ".join(map(named, branch.get("required") or branch.get("properties", ()))) or "none"


def _referred(ref: str, root: Json) -> Any:
    node: Any = root if ref.startswith("#/") else None
    for step in ref.split("/")[1:]:
        node = node.get(step) if isinstance(node, dict) else None
    return node


def _with_legal_names(node: Any) -> Any:
    if isinstance(node, list):
        return list(map(_with_legal_names, node))
    if not isinstance(node, dict):
        return node
    legal = {}
    for keyword, part in node.items():
        if keyword == "properties" and isinstance(part, dict):
            legal[keyword] = {legal_name(name): _with_legal_names(r) for name, r in part.items()}
        elif keyword == "required" and isinstance(part, list):
            legal[keyword] = list(map(legal_name, part))  # type: ignore[assignment]
        else:
            is_data = keyword in ("const", "default", "enum", "examples")
            legal[keyword] = part if is_data else _with_legal_names(part)
    return legal
