"""The least value that fits a schema, for a request that enforces one and has no script."""

from typing import Any

from warmfront.simulator.request import Json

_PLAIN = {"string": "simulated", "integer": 0, "number": 0, "boolean": False, "array": []}


def enforced_schema(body: Json) -> Json | None:
    """In any provider's request."""
    holders = (
        (body.get("output_config") or {}).get("format"),
        (body.get("text") or {}).get("format"),
        (body.get("response_format") or {}).get("json_schema"),
        {"schema": (body.get("generationConfig") or {}).get("responseJsonSchema")},
    )
    return next(filter(None, (holder.get("schema") for holder in holders if holder)), None)


def sample_of(schema: Json, root: Json) -> Any:
    if "$ref" in schema:
        return sample_of(root["$defs"][schema["$ref"].rpartition("/")[2]], root)
    if "anyOf" in schema:
        return sample_of(schema["anyOf"][-1], root)
    if "enum" in schema or "const" in schema:
        return schema["enum"][0] if "enum" in schema else schema["const"]
    if schema.get("type") == "object":
        properties = schema.get("properties", {})
        return {name: sample_of(properties[name], root) for name in schema.get("required", ())}
    return _PLAIN.get(str(schema.get("type")))
