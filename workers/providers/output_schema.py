"""A typed result's schema, cut down to what a provider can enforce.

The prompt states the whole schema and the answer is checked against it, so a rule may be left
out here. A schema that could only be narrowed, such as an object with free keys, is not enforced.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

from warmfront.shared.json_schema.validation import Json, upgraded

_FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "uri", "ipv4", "ipv6")
_SHAPES = {"type", "properties", "items", "prefixItems", "enum", "const"}
_BRANCHES = {"anyOf", "oneOf", "allOf", "$ref"}
_CONDITIONS = {"if", "dependentSchemas", "$dynamicRef", "unevaluatedProperties"}


@dataclass(frozen=True)
class Dialect:
    closed: bool
    """Whether each value needs a type, each object a list of its keys, and nothing may recur."""
    keywords: tuple[str, ...] = ()
    """The rules that it takes, beyond the shape."""
    formats: tuple[str, ...] = (*_FORMATS, "uuid")
    most_optional: int | None = None
    most_unions: int | None = None


CLOSED = Dialect(closed=True)


class _Inexpressible(Exception):
    pass


def enforceable(schema: Json, dialect: Dialect = CLOSED) -> Json | None:
    try:
        return _Reduction(upgraded(schema), dialect).result()
    except (_Inexpressible, RecursionError):
        return None


class _Reduction:
    def __init__(self, root: Json, dialect: Dialect) -> None:
        self._root, self._dialect = root, dialect
        self._definitions: Json = {}
        self._names: dict[str, str] = {}
        self._counts: Counter[str] = Counter()

    def result(self) -> Json:
        reduced, dialect = self._node(self._root), self._dialect
        for kind, most in (("optional", dialect.most_optional), ("unions", dialect.most_unions)):
            if most is not None and self._counts[kind] > most:
                raise _Inexpressible
        if "$ref" in reduced:
            reduced = self._definitions[reduced["$ref"].rpartition("/")[2]]
        return reduced | ({"$defs": self._definitions} if self._definitions else {})

    def _node(self, node: object) -> Json:
        node = {} if node is True else node
        if not isinstance(node, dict) or node.keys() & _CONDITIONS:
            raise _Inexpressible
        if node.keys() & _BRANCHES:
            return self._branches(node)
        if "const" in node or "enum" in node:
            return self._choices([node["const"]] if "const" in node else node["enum"])
        types = node.get("type") or ("object" if "properties" in node else None)
        if isinstance(types, list):
            self._counts["unions"] += 1
            return {"anyOf": [self._node(node | {"type": one}) for one in types]}
        if types is None:
            self._require_open()
            return {}
        reduced = {"type": types} | {k: node[k] for k in self._dialect.keywords if k in node}
        if types == "string" and node.get("format") in self._dialect.formats:
            reduced["format"] = node["format"]
        if types == "object":
            return reduced | self._object(node)
        return reduced | self._array(node) if types == "array" else reduced

    def _branches(self, node: Json) -> Json:
        keyword, *others = node.keys() & _BRANCHES
        if others or node.keys() & _SHAPES or (keyword == "allOf" and len(node[keyword]) != 1):
            raise _Inexpressible
        if keyword == "$ref":
            return self._reference(node[keyword])
        if keyword == "allOf":
            return self._node(node[keyword][0])
        self._counts["unions"] += 1
        return {"anyOf": [self._node(branch) for branch in node[keyword]]}

    def _reference(self, ref: str) -> Json:
        if ref not in self._names:
            name = self._names[ref] = f"d{len(self._names)}"
            target = self._root if ref == "#" or ref.startswith("#/") else None
            for step in ref.split("/")[1:]:
                target = target.get(step) if isinstance(target, dict) else None
            self._definitions[name] = self._node(target)
        elif self._names[ref] not in self._definitions:
            self._require_open()  # It refers to itself.
        return {"$ref": f"#/$defs/{self._names[ref]}"}

    def _choices(self, values: list[object]) -> Json:
        if any(isinstance(value, dict | list) for value in values):
            raise _Inexpressible
        is_text = all(isinstance(value, str) for value in values)
        return {"type": "string", "enum": values} if is_text else {"enum": values}

    def _object(self, node: Json) -> Json:
        properties = {name: self._node(rule) for name, rule in node.get("properties", {}).items()}
        required = node.get("required", [])
        others = node.get("additionalProperties", not properties)
        if "patternProperties" in node or any(name not in properties for name in required):
            raise _Inexpressible
        if others is not False:
            self._require_open()
        self._counts["optional"] += len(properties) - len(required)
        return {
            "properties": properties,
            **({"required": required} if required else {}),
            "additionalProperties": others if isinstance(others, bool) else self._node(others),
        }

    def _array(self, node: Json) -> Json:
        if "prefixItems" not in node:
            return {"items": self._node(node.get("items", True))}
        self._require_open()
        return {"prefixItems": [self._node(item) for item in node["prefixItems"]]}

    def _require_open(self) -> None:
        if self._dialect.closed:
            raise _Inexpressible
