"""The schemas that structured output takes."""

from typing import Any

from warmfront.simulator.request import Json
from warmfront.simulator.serving.errors import Rejection

MOST_OPTIONAL = 24
_UNSUPPORTED = {
    *("oneOf", "not", "prefixItems", "patternProperties", "minimum", "maximum", "multipleOf"),
    *("exclusiveMinimum", "exclusiveMaximum", "minLength", "maxLength", "maxItems", "uniqueItems"),
}


def check_format(output_format: Json, cites: bool) -> None:
    if cites:
        raise Rejection("output_config.format: cannot be used with citations")
    root, optional = output_format["schema"], 0

    def refuse(why: str) -> Rejection:
        return Rejection(f"output_config.format.schema: {why}")

    def walk(node: Any, above: tuple[str, ...]) -> None:
        nonlocal optional
        if unsupported := node.keys() & _UNSUPPORTED:
            raise refuse(f"{', '.join(sorted(unsupported))} is not supported")
        if not node.keys() & {"type", "anyOf", "allOf", "$ref", "enum", "const"}:
            raise refuse("every schema needs a type")
        if node.get("type") == "object" and node.get("additionalProperties") is not False:
            raise refuse("for type object, additionalProperties must be false")
        if (ref := node.get("$ref")) in above:
            raise refuse("circular references are not supported")
        if ref:
            walk(root["$defs"][ref.rpartition("/")[2]], (*above, ref))
        properties = node.get("properties", {})
        optional += len(properties.keys() - set(node.get("required", ())))
        items = [node["items"]] if "items" in node else []
        for child in (*properties.values(), *node.get("anyOf", ()), *items):
            walk(child, above)

    walk(root, ("#",))
    if optional > MOST_OPTIONAL:
        raise refuse(f"too many optional parameters ({optional}) for grammar compilation")
