"""Messages, streams and errors as Anthropic sends them."""

import base64
import secrets
import struct
import zlib
from collections.abc import Iterator

import msgspec

from warmfront.simulator import tokens
from warmfront.simulator.claude.server_tools import Run, is_result, text_blocks
from warmfront.simulator.core import Call
from warmfront.simulator.request import Json
from warmfront.simulator.script import Fault, Reply
from warmfront.simulator.serving.api import FILTERED, Stream, deltas
from warmfront.simulator.serving.errors import ApiError

_ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    500: "api_error",
    529: "overloaded_error",
}


def error_body(error: ApiError) -> Json:
    details = {"details": error.details} if error.details else {}
    return {
        "type": "error",
        "error": {"type": _ERROR_TYPES[error.status], "message": error.message, **details},
    }


def too_long(prompt_tokens: int, window: int) -> str:
    return f"prompt is too long: {prompt_tokens} tokens > {window} maximum"


def fault_error(fault: Fault, window: int) -> ApiError:
    match fault.kind:
        case "rate_limit":
            headers = {"retry-after": f"{fault.seconds:g}"}
            return ApiError(429, "This request would exceed your rate limit.", headers=headers)
        case "content_filter":
            return FILTERED
        case "spend_limit" | "daily_quota":
            details = {"error_code": "enforced_spend_limit_reached"}
            return ApiError(429, "You have reached your spend limit.", details=details)
        case "bad_key":
            return ApiError(401, "invalid x-api-key")
        case "prompt_too_long":
            return ApiError(400, too_long(window + 1, window))
        case "bad_attachment":
            return ApiError(400, "Could not process image")
        case "server_error":
            return ApiError(500, "Internal server error")
    return ApiError(529, "Overloaded")


def message(call: Call, reply: Reply, thinking: Json | None, report_cache: bool, run: Run) -> Json:
    content = [*run.blocks, *map(dict, reply.blocks), *text_blocks(reply)]
    # A paused turn goes on with the results that it was waiting for.
    if thinking and not (run.blocks and is_result(run.blocks[0])):
        content.insert(0, thinking)
    content += [
        {
            "type": "tool_use",
            "id": f"toolu_{secrets.token_hex(12)}",
            "name": tool_call.name,
            "input": dict(tool_call.arguments),
        }
        for tool_call in reply.tool_calls
    ]
    usage: Json = {"input_tokens": call.prompt, "output_tokens": call.output}
    if report_cache:
        usage |= {
            "input_tokens": call.uncached,
            "cache_read_input_tokens": call.cache_read,
            "cache_creation_input_tokens": call.cache_write_5m + call.cache_write_1h,
            "cache_creation": {
                "ephemeral_5m_input_tokens": call.cache_write_5m,
                "ephemeral_1h_input_tokens": call.cache_write_1h,
            },
        }
    if run.blocks:
        uses = {f"{tool}_requests": run.uses[tool] for tool in ("web_search", "web_fetch")}
        usage["server_tool_use"] = uses
    return {
        "id": f"msg_{secrets.token_hex(12)}",
        "type": "message",
        "role": "assistant",
        "model": call.model,
        "content": content,
        "stop_reason": reply.stop_reason or ("tool_use" if reply.tool_calls else "end_turn"),
        "stop_sequence": None,
        "usage": usage,
    }


def stream(message: Json, platform: str, later_input: int = 0) -> Stream:
    """`later_input` is what the passes after the first have read."""
    events = _events(message, later_input)
    errors = error_body(ApiError(529, "Overloaded")), error_body(FILTERED)
    if platform == "bedrock-legacy":
        frames = [_aws_frame(event) for event in events]
        return Stream(
            frames,
            _aws_frame(errors[0]),
            _aws_frame(errors[1]),
            "application/vnd.amazon.eventstream",
        )
    return Stream([_sse(event) for event in events], _sse(errors[0]), _sse(errors[1]))


def _events(message: Json, later_input: int) -> Iterator[Json]:
    usage = message["usage"]
    first = usage | {"input_tokens": usage["input_tokens"] - later_input, "output_tokens": 1}
    first.pop("server_tool_use", None)
    opening = {"content": [], "stop_reason": None, "usage": first}
    yield {"type": "message_start", "message": message | opening}
    yield {"type": "ping"}
    for index, block in enumerate(message["content"]):
        empty, pieces = _split(block)
        yield {"type": "content_block_start", "index": index, "content_block": block | empty}
        for piece in pieces:
            yield {"type": "content_block_delta", "index": index, "delta": piece}
        yield {"type": "content_block_stop", "index": index}
    yield {
        "type": "message_delta",
        "delta": {"stop_reason": message["stop_reason"], "stop_sequence": None},
        "usage": {name: count for name, count in usage.items() if name != "cache_creation"},
    }
    yield {"type": "message_stop"}


def _split(block: Json) -> tuple[Json, list[Json]]:
    """The fields that a block opens with empty, and the deltas that fill them."""
    if block["type"] == "text":
        cited = [{"type": "citations_delta", "citation": c} for c in block.get("citations", ())]
        empty: Json = {"text": "", "citations": []} if cited else {"text": ""}
        return empty, [*cited, *({"type": "text_delta", "text": d} for d in deltas(block["text"]))]
    if block["type"] in ("tool_use", "server_tool_use"):
        pieces = deltas(tokens.as_text(block["input"]))
        return {"input": {}}, [{"type": "input_json_delta", "partial_json": d} for d in pieces]
    if block["type"] != "thinking":
        return {}, []
    return {"thinking": "", "signature": ""}, [
        *({"type": "thinking_delta", "thinking": d} for d in deltas(block["thinking"])),
        {"type": "signature_delta", "signature": block["signature"]},
    ]


def _sse(event: Json) -> bytes:
    return b"event: %b\ndata: %b\n\n" % (event["type"].encode(), msgspec.json.encode(event))


_AWS_HEADERS = b"\x0b:event-type\x07\x00\x05chunk\x0d:message-type\x07\x00\x05event"


def _aws_frame(event: Json) -> bytes:
    """One message of AWS's event stream encoding: lengths, CRC, headers, payload, CRC."""
    payload = b'{"bytes":"%b"}' % base64.b64encode(msgspec.json.encode(event))
    prelude = struct.pack(">II", 16 + len(_AWS_HEADERS) + len(payload), len(_AWS_HEADERS))
    frame = prelude + struct.pack(">I", zlib.crc32(prelude)) + _AWS_HEADERS + payload
    return frame + struct.pack(">I", zlib.crc32(frame))
