"""The prompt of a request to the Responses API, and the 400s that it can earn."""

import base64
import hashlib
import secrets
from dataclasses import replace

from warmfront.simulator import tokens
from warmfront.simulator.models import Model
from warmfront.simulator.openai.cache import TTL_SECONDS
from warmfront.simulator.openai.prompt import Prompt, require_known
from warmfront.simulator.request import Json, Part
from warmfront.simulator.serving.errors import Rejection

COUNTED_FIELDS = frozenset(
    {"model", "input", "instructions", "tools", "tool_choice", "parallel_tool_calls"}
    | {"reasoning", "text", "truncation"}
)
FIELDS = COUNTED_FIELDS.union(
    ("max_output_tokens", "store", "stream", "stream_options", "include", "service_tier"),
    ("temperature", "top_p", "metadata", "safety_identifier", "user"),
    ("prompt_cache_options", "prompt_cache_key", "prompt_cache_retention"),
)
LEAST_OUTPUT = 16
_ROLES = {"developer": "system", "system": "system", "user": "user", "assistant": "assistant"}


def seal(model: str, count: int) -> str:
    """Encrypted reasoning. It carries what is needed to check it, so the server keeps nothing."""
    payload = f"{count} {secrets.token_hex(8)} {model}".encode()
    return base64.b64encode(hashlib.sha256(payload).digest()[:8] + payload).decode()


def _sealed_tokens(sealed: str, model: str) -> int:
    raw = base64.b64decode(sealed + "==")
    if raw[:8] != hashlib.sha256(raw[8:]).digest()[:8]:
        raise Rejection("The encrypted content could not be verified (invalid_encrypted_content).")
    count, _, maker = raw[8:].decode().split(" ", 2)
    return int(count) if maker == model else 0


def read(body: Json, model: Model, fields: frozenset[str] = FIELDS) -> Prompt:
    require_known(body, fields)
    _check_settings(body, model)
    prompt, options = Prompt("openai", body), body.get("prompt_cache_options") or {}
    for tool in body.get("tools") or ():
        prompt.add_tool(tool)
    # Each of these loses the whole cache, and none is shown to a script.
    settings = tokens.as_text(
        [body.get(name) for name in ("text", "reasoning", "prompt_cache_key")]
    )
    prompt.add(Part("tools", ""), identity=settings)
    if instructions := body.get("instructions"):
        prompt.add(Part("system", instructions))
    items = body["input"]
    items = [{"role": "user", "content": items}] if isinstance(items, str) else items
    for item, following in zip(items, [*items[1:], Json()], strict=True):
        _add_item(prompt, item, following, model)
    prompt.require_answers()
    if model.breakpoints and options.get("mode") != "explicit":
        last = prompt.blocks[-1]
        prompt.blocks[-1] = replace(last, ttl=last.ttl or options.get("ttl", "30m"))
    return prompt


def _add_item(prompt: Prompt, item: Json, following: Json, model: Model) -> None:
    match item.get("type", "message"):
        case "message":
            role = _ROLES[item["role"]]
            if role != "assistant":
                prompt.require_answers()
            for part in _parts(
                item["content"], "output_text" if role == "assistant" else "input_text"
            ):
                if (part["type"] == "output_text") != (role == "assistant"):
                    raise Rejection(f"Invalid value: '{part['type']}' in a {item['role']} message.")
                shown = Part(role, part.get("text", ""), is_text=role != "system")
                _add_part(prompt, part, shown, model)
        case "reasoning":
            kind = following.get("type", "")
            if not kind.endswith(("reasoning", "_call")) and following.get("role") != "assistant":
                raise Rejection(
                    "Item of type 'reasoning' was provided without its required following item."
                )
            sealed, _ = item["encrypted_content"], item["summary"]
            prompt.add(Part("assistant", ""), _sealed_tokens(sealed, prompt.name), identity=sealed)
        case "function_call":
            prompt.add_call(item["call_id"], item["name"], item["arguments"])
        case "function_call_output":
            parts = _parts(item["output"], "input_text")
            text = "\n".join(part["text"] for part in parts if "text" in part)
            prompt.add(Part("user", "", result=prompt.result(item["call_id"], text)))
            for part in parts:
                _add_part(prompt, part, Part("user", part.get("text", "")), model)
        case str(kind) if kind.endswith("_call"):  # Of a tool that OpenAI runs.
            prompt.add(Part("assistant", tokens.as_text(item)))
        case unknown:
            raise Rejection(f"Invalid value: '{unknown}' is not a type of input item.")


def _parts(content: str | list[Json], kind: str) -> list[Json]:
    return [{"type": kind, "text": content}] if isinstance(content, str) else content


def _add_part(prompt: Prompt, part: Json, shown: Part, model: Model) -> None:
    ttl = None
    if mark := part.get("prompt_cache_breakpoint"):
        ttl = mark.get("ttl") or (prompt.body.get("prompt_cache_options") or {}).get("ttl", "30m")
        is_valid = mark["mode"] == "explicit" and ttl in TTL_SECONDS
        if not (model.breakpoints and is_valid) or part["type"] == "output_text":
            raise Rejection("prompt_cache_breakpoint is not supported here.")
    if part["type"] in ("input_text", "output_text"):
        prompt.add(shown, tokens.count(part["text"]), ttl)
    else:
        is_file = {"input_file": True, "input_image": False}[part["type"]]
        prompt.add_media(
            shown.role, part["file_data" if is_file else "image_url"], is_file=is_file, ttl=ttl
        )


def _check_settings(body: Json, model: Model) -> None:
    if not LEAST_OUTPUT <= body.get("max_output_tokens", LEAST_OUTPUT) <= model.max_output:
        raise Rejection(f"Invalid 'max_output_tokens': from {LEAST_OUTPUT} to {model.max_output}.")
    if "prompt_cache_options" in body and not model.breakpoints:
        raise Rejection("prompt_cache_options is not supported on this model.")
    reasons = (body.get("reasoning") or {}).get("effort") != "none"
    for name in ("temperature", "top_p"):
        if name in body and reasons:
            raise Rejection(f"Unsupported parameter: '{name}' is not supported with this model.")
    form = (body.get("text") or {}).get("format") or {}
    if form.get("strict"):
        if form["schema"].get("type") != "object":
            raise Rejection("Invalid schema for response_format: its type must be 'object'.")
        _check_strict(form["schema"])


def _check_strict(schema: Json) -> None:
    properties = schema.get("properties", {})
    problems = {
        "'additionalProperties' is required to be false": schema.get("type") == "object"
        and schema.get("additionalProperties") is not False,
        "'required' must hold every property": set(schema.get("required", ())) != set(properties),
        "it needs a 'type'": not schema.keys() & {"type", "anyOf", "$ref"},
        "an array needs 'items'": schema.get("type") == "array" and "items" not in schema,
        "$ref cannot have other keywords": "$ref" in schema and len(schema) > 1,
        "a keyword is not permitted": schema.keys()
        & {"allOf", "oneOf", "not", "if", "uniqueItems"},
    }
    for problem in filter(problems.get, problems):
        raise Rejection(f"Invalid schema for response_format: {problem}.")
    inner = [*properties.values(), *schema.get("$defs", {}).values(), *schema.get("anyOf", ())]
    for part in [*inner, *filter(None, [schema.get("items")])]:
        _check_strict(part)
