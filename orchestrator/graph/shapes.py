"""What a path into a step's output can hold, as far as the step's type tells."""

from __future__ import annotations

import dataclasses
import json
from typing import Any

from warmfront.orchestrator.graph.order import Graph
from warmfront.shared.definitions.agent import schema_of
from warmfront.shared.definitions.attachments import Attachment
from warmfront.shared.definitions.pipeline import Loop
from warmfront.shared.errors import InvalidRequest, did_you_mean
from warmfront.shared.json_schema.validation import errors_in
from warmfront.shared.records import documents

Json = dict[str, Any]
REFERENCES = 20


@dataclasses.dataclass(frozen=True)
class Shape:
    schema: Json = dataclasses.field(default_factory=dict)
    """Empty if nothing is known."""
    root: Json = dataclasses.field(default_factory=dict)
    """What its `$ref`s point into."""
    untyped_step: str = ""
    """The step, if it is an agent's plain text."""
    parts: dict[str, Shape] | None = None
    """Of a loop's output."""
    each: Shape | None = None
    """Of a map's output."""

    def follow(self, path: str, verb: str = "uses") -> Shape:
        """Raises `InvalidRequest` if the part after the path's root cannot exist."""
        shape, (reached, *fields) = self, path.split(".")
        for field in fields:
            shape._require_type(verb, path)
            if shape.each and not field.isdecimal():
                raise InvalidRequest(f"it {verb} {path!r}, and the output of a map is a list.")
            if not (part := shape.each or shape._part(field)):
                hint = did_you_mean(field, shape._known_fields)
                raise InvalidRequest(f"{reached} has no field {field!r}.{hint}")
            shape, reached = part, f"{reached}.{field}"
        return shape

    def item(self, path: str) -> Shape:
        """Of the list that a map runs over."""
        self._require_type("maps over", path)
        lists = [one for one in self._choices() if "array" in one.get("type", "array")]
        if self.parts or not lists:
            raise InvalidRequest(f"map_over needs a list, and {path!r} is not one.")
        return self.each or self._either([one.get("items", {}) for one in lists])

    def require_possible(self, path: str, value: Any) -> None:
        """A list stands for any of its members, unless it is a possible value itself."""
        if not isinstance(value, list) or self._admits(value):
            value = [value]
        for one in value:
            # Text matches the number or the boolean that it spells.
            spelt = [json.dumps(one)] if isinstance(one, int | float) else []
            if not any(map(self._admits, [one, *spelt])):
                known = (v for choice in self._choices() for v in choice.get("enum", ()))
                hint = did_you_mean(str(one), map(str, known))
                raise InvalidRequest(f"{path} can never be {json.dumps(one)}.{hint}")

    def _admits(self, value: Any) -> bool:
        told = ("type", "enum", "const", "nullable")
        rules = ({key: one[key] for key in told if key in one} for one in self._choices())
        return any(not any(True for _ in errors_in(value, rule)) for rule in rules)

    def _require_type(self, verb: str, path: str) -> None:
        if self.untyped_step:
            raise InvalidRequest(
                f"it {verb} {path!r}, and {self.untyped_step!r} has no output type."
            )

    @property
    def _known_fields(self) -> list[str]:
        return [*(self.parts or ()), *(n for c in self._choices() for n in c.get("properties", ()))]

    def _part(self, field: str) -> Shape | None:
        if self.parts:
            return self.parts.get(field)
        found = []
        for choice in self._choices():
            kinds, known = choice.get("type", ["object", "array"]), choice.get("properties")
            if "array" in kinds and field.isdecimal():
                found.append(choice.get("items", {}))
            elif "object" in kinds and field in (known or ()):
                found.append(choice["properties"][field])
            elif "object" in kinds and (not known or choice.get("additionalProperties")):
                found.append(choice.get("additionalProperties") or {})
            elif "prefixItems" in choice:  # A function's named tuple is stored by its names.
                found.append({})
        return self._either(found) if found else None

    def _either(self, schemas: list[Any]) -> Shape:
        return Shape({"anyOf": schemas}, self.root)

    def _choices(self, depth: int = 0) -> list[Json]:
        """With references followed, and unions taken apart."""
        schema = self.schema
        if not isinstance(schema, dict) or depth > REFERENCES:
            return [{}]
        if schema.get("title") == Attachment.__name__ and "media_type" in schema.get(
            "properties", ()
        ):
            return [{"type": "object", "properties": {name: {} for name in documents.FIELDS}}]
        others = schema.get("anyOf") or schema.get("oneOf")
        if reference := schema.get("$ref"):
            target: Any = self.root
            for name in reference.split("/")[1:]:
                target = target.get(name, {}) if isinstance(target, dict) else {}
            others = [target]
        if not others or "properties" in schema:
            return [schema]
        return [choice for one in others for choice in Shape(one, self.root)._choices(depth + 1)]


def shape_of(graph: Graph, name: str) -> Shape:
    step = graph.steps[name]
    if isinstance(step, Loop):
        parts = {member: shape_of(graph, member) for member in graph.members(name)}
        parts["rounds"] = Shape({"type": "integer"})
        parts["ended_by"] = Shape({"enum": ["until", "max_rounds"]})
        return Shape({"type": "object"}, parts=parts)
    if step.output_type is not None:
        one = Shape(schema := schema_of(step.output_type), schema)
    else:
        one = Shape() if step.function else Shape({"type": "string"}, untyped_step=name)
    return Shape({"type": "array"}, each=one) if step.map_source else one
