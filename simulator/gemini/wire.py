"""Responses, streams and errors as Gemini sends them."""

import secrets

import msgspec

from warmfront.simulator import tokens
from warmfront.simulator.core import Call
from warmfront.simulator.gemini import signatures
from warmfront.simulator.request import Json
from warmfront.simulator.script import Fault, Reply
from warmfront.simulator.serving.api import FILTERED, Stream, deltas
from warmfront.simulator.serving.errors import ApiError

_STATUSES = {
    400: "INVALID_ARGUMENT",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    413: "INVALID_ARGUMENT",
    429: "RESOURCE_EXHAUSTED",
    500: "INTERNAL",
    503: "UNAVAILABLE",
}
# Scripts may use Anthropic's names for both providers. Any other name is sent in upper case.
_FINISH_REASONS = {
    "end_turn": "STOP",
    "tool_use": "STOP",
    "stop_sequence": "STOP",
    "refusal": "SAFETY",
}
_OVERLOADED = "The model is overloaded. Please try again later."
_RPC = "type.googleapis.com/google.rpc."


def error_body(error: ApiError) -> Json:
    status = {"code": error.status, "message": error.message, "status": _STATUSES[error.status]}
    return {"error": status | ({"details": [error.details]} if error.details else {})}


def too_long(prompt_tokens: int, window: int) -> str:
    return (
        f"The input token count ({prompt_tokens}) exceeds the maximum number of tokens "
        f"allowed ({window})."
    )


def fault_error(fault: Fault, window: int) -> ApiError:
    match fault.kind:
        case "rate_limit":
            retry = {"@type": _RPC + "RetryInfo", "retryDelay": f"{fault.seconds:g}s"}
            return ApiError(429, "Resource has been exhausted (e.g. check quota).", details=retry)
        case "content_filter":
            return FILTERED
        case "daily_quota":
            violation = {"quotaId": "GenerateRequestsPerDayPerProjectPerModel"}
            quota = {"@type": _RPC + "QuotaFailure", "violations": [violation]}
            return ApiError(429, "You exceeded your current quota.", details=quota)
        case "spend_limit":
            return ApiError(429, "Your project has exceeded its monthly spending cap.")
        case "bad_key":
            reason = {"@type": _RPC + "ErrorInfo", "reason": "API_KEY_INVALID"}
            return ApiError(400, "API key not valid. Please pass a valid API key.", details=reason)
        case "prompt_too_long":
            return ApiError(400, too_long(window + 1, window))
        case "bad_attachment":
            return ApiError(400, "Unable to process input image.")
        case "server_error":
            return ApiError(500, "An internal error has occurred.")
    return ApiError(503, _OVERLOADED)


def response(call: Call, reply: Reply, show_thoughts: bool, report_cache: bool) -> Json:
    thoughts = tokens.count(reply.thinking)
    parts: list[Json] = []
    if reply.thinking and show_thoughts:
        parts.append({"text": reply.thinking, "thought": True})
    parts += map(dict, reply.blocks)
    if reply.text:
        parts.append({"text": reply.text})
        if not reply.tool_calls:
            parts[-1]["thoughtSignature"] = signatures.sign(thoughts)
    for index, tool_call in enumerate(reply.tool_calls):
        arguments = dict(tool_call.arguments)
        function = {"id": secrets.token_hex(8), "name": tool_call.name, "args": arguments}
        parts.append({"functionCall": function})
        if index == 0:
            parts[-1]["thoughtSignature"] = signatures.sign(thoughts, tool_call.name)

    usage: Json = {
        "promptTokenCount": call.prompt,
        "cachedContentTokenCount": call.cache_read if report_cache else 0,
        "candidatesTokenCount": call.output - thoughts,
        "thoughtsTokenCount": thoughts,
        "totalTokenCount": call.prompt + call.output,
        "serviceTier": call.tier,
    }
    reason = reply.stop_reason or "STOP"
    finish = {"finishReason": _FINISH_REASONS.get(reason, reason.upper())}
    outcome: Json = {"candidates": [_candidate(parts) | finish]}
    if reason == "prompt_blocked":
        outcome = {"promptFeedback": {"blockReason": "PROHIBITED_CONTENT"}}
    return outcome | {
        # Protocol buffers leave out zeros.
        "usageMetadata": {name: count for name, count in usage.items() if count},
        "modelVersion": call.model,
        "responseId": secrets.token_hex(12),
    }


def stream(response: Json) -> Stream:
    errors = _sse(error_body(ApiError(503, _OVERLOADED))), _sse(error_body(FILTERED))
    if "candidates" not in response:
        return Stream([_sse(response)], *errors)
    final = response["candidates"][0]
    parts: list[Json] = []
    closing: list[Json] = []
    for part in final["content"].get("parts", ()):
        if "text" not in part:
            parts.append(part)
            continue
        flag = {"thought": True} if part.get("thought") else {}
        parts += [{"text": delta, **flag} for delta in deltas(part["text"])]
        # The signature of a text reply comes last, on an empty part of its own.
        if "thoughtSignature" in part:
            closing.append(part | {"text": ""})
    prompt_tokens = response["usageMetadata"].get("promptTokenCount", 0)
    so_far = {"promptTokenCount": prompt_tokens, "totalTokenCount": prompt_tokens}
    chunks = [response | {"candidates": [_candidate([p])], "usageMetadata": so_far} for p in parts]
    chunks.append(response | {"candidates": [final | _candidate(closing)]})
    return Stream([_sse(chunk) for chunk in chunks], *errors)


def _candidate(parts: list[Json]) -> Json:
    return {"content": {"role": "model"} | ({"parts": parts} if parts else {}), "index": 0}


def _sse(chunk: Json) -> bytes:
    return b"data: %b\r\n\r\n" % msgspec.json.encode(chunk)
