"""Responses and their streams, as OpenAI sends them."""

import secrets
from collections.abc import Iterator

import msgspec

from warmfront.simulator import tokens
from warmfront.simulator.core import Call
from warmfront.simulator.openai.items import seal
from warmfront.simulator.request import Json
from warmfront.simulator.script import Reply
from warmfront.simulator.serving.api import FILTERED, Stream, deltas

_INCOMPLETE = {"max_tokens": "max_output_tokens"}


def _id(kind: str) -> str:
    return f"{kind}_{secrets.token_hex(12)}"


def response(call: Call, reply: Reply, *, reasons: bool, reports_cache: bool) -> Json:
    """A `stop_reason` is `refusal`, `malformed`, or why the response is incomplete."""
    reason = None if reply.stop_reason in ("refusal", "malformed") else reply.stop_reason
    split = {"ttl_30m_tokens": call.cache_write_5m, "ttl_12h_tokens": call.cache_write_1h}
    cache = {"cached_tokens": call.cache_read, "cache_write_tokens": sum(split.values())}
    return {
        "id": _id("resp"),
        "object": "response",
        "created_at": int(call.at),
        "model": call.model,
        "status": "incomplete" if reason else "completed",
        "incomplete_details": {"reason": _INCOMPLETE.get(reason, reason)} if reason else None,
        "error": None,
        "service_tier": "flex" if call.tier == "flex" else "default",
        "output": [] if call.kind == "ping" else list(_items(call, reply, reasons)),
        "usage": {
            "input_tokens": call.prompt,
            "input_tokens_details": cache | {"cache_write_tokens_details": split}
            if reports_cache
            else {},
            "output_tokens": call.output,
            "output_tokens_details": {"reasoning_tokens": tokens.count(reply.thinking)},
            "total_tokens": call.prompt + call.output,
        },
    }


def _items(call: Call, reply: Reply, reasons: bool) -> Iterator[Json]:
    if reasons:
        sealed = seal(call.model, tokens.count(reply.thinking))
        yield {"id": _id("rs"), "type": "reasoning", "summary": [], "encrypted_content": sealed}
    yield from map(dict, reply.blocks)
    part: Json = {"type": "output_text", "text": reply.text, "annotations": []}
    if reply.stop_reason == "refusal":
        part = {"type": "refusal", "refusal": reply.text}
    if reply.text or reply.stop_reason == "refusal":
        phase = "commentary" if reply.tool_calls else "final_answer"
        message = {"type": "message", "role": "assistant", "content": [part], "phase": phase}
        yield {"id": _id("msg"), "status": "completed", **message}
    for name, arguments in calls_of(reply):
        function = {"type": "function_call", "name": name, "arguments": arguments}
        yield {"id": _id("fc"), "status": "completed", "call_id": _id("call"), **function}


def calls_of(reply: Reply) -> list[tuple[str, str]]:
    calls = [(call.name, tokens.as_text(dict(call.arguments))) for call in reply.tool_calls]
    return [*calls, ("garbled", '{"n": ')] if reply.stop_reason == "malformed" else calls


def stream(whole: Json) -> Stream:
    def failure(code: str, message: str) -> bytes:
        failed: Json = whole | {"status": "failed", "output": [], "usage": None}
        error = {"error": {"code": code, "message": message}}
        return _sse({"type": "response.failed", "response": failed | error})

    return Stream(
        [_sse(event | {"sequence_number": n}) for n, event in enumerate(_events(whole))],
        failure("server_is_overloaded", "Our servers are currently overloaded."),
        failure("invalid_prompt", FILTERED.message),
    )


def _events(whole: Json) -> Iterator[Json]:
    opening: Json = {
        "status": "in_progress",
        "output": [],
        "usage": None,
        "incomplete_details": None,
    }
    yield {"type": "response.created", "response": whole | opening}
    for index, item in enumerate(whole["output"]):
        empty: Json = {"encrypted_content": "incomplete"}
        pieces: list[Json] = []
        if item["type"] == "message":
            empty, (part,) = {"content": []}, item["content"]
            kind, text = f"response.{part['type']}.delta", part.get("text", part.get("refusal"))
            pieces = [{"type": "response.content_part.added", "part": part | {"text": ""}}]
            pieces += [{"type": kind, "delta": delta} for delta in deltas(text)]
        elif item["type"] == "function_call":
            empty, kind = {"arguments": ""}, "response.function_call_arguments.delta"
            pieces = [{"type": kind, "delta": delta} for delta in deltas(item["arguments"])]
        place = {"output_index": index}
        yield {"type": "response.output_item.added", "item": item | empty, **place}
        yield from (
            piece | place | {"item_id": item.get("id"), "content_index": 0} for piece in pieces
        )
        yield {"type": "response.output_item.done", "item": item, **place}
    yield {"type": f"response.{whole['status']}", "response": whole}


def _sse(event: Json) -> bytes:
    return b"event: %b\ndata: %b\n\n" % (event["type"].encode(), msgspec.json.encode(event))
