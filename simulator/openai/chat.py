"""Chat Completions, as a strict open server speaks it."""

import secrets
from collections.abc import Iterator

import msgspec

from warmfront.simulator import tokens
from warmfront.simulator.core import Call
from warmfront.simulator.models import Model
from warmfront.simulator.openai.prompt import Prompt
from warmfront.simulator.openai.responses import calls_of
from warmfront.simulator.request import Json, Part
from warmfront.simulator.script import Reply
from warmfront.simulator.serving.api import FILTERED, Stream, deltas
from warmfront.simulator.serving.errors import Rejection

_FINISHES = {
    "max_tokens": "length",
    "refusal": "content_filter",
    "malformed": "tool_calls",
    "stop_sequence": "stop",
}


def read(body: Json, model: Model) -> Prompt:
    prompt, last = Prompt("openai-compatible", body), None
    for tool in body.get("tools") or ():
        prompt.add_tool(tool["function"])
    for message in body["messages"]:
        role = message["role"]
        # As the chat templates of Gemma, Mistral and Qwen demand.
        if (role == "system" and last) or (role == last and role != "tool"):
            raise Rejection("One system message may come first, and then roles must alternate.")
        if role != "tool":
            prompt.require_answers()
        _add_message(prompt, message, last := role)
    prompt.require_answers()
    return prompt


def _add_message(prompt: Prompt, message: Json, role: str) -> None:
    content = message.get("content") or ""
    parts: list[Json] = [{"type": "text", "text": content}] if isinstance(content, str) else content
    if role == "tool":
        text = "\n".join(part["text"] for part in parts)
        prompt.add(Part("user", text, result=prompt.result(message["tool_call_id"], text)))
        return
    if reasoning := message.get("reasoning_content"):
        prompt.add(Part(role, ""), tokens.count(reasoning), identity=reasoning)
    for part in parts:
        if part["type"] == "file":
            prompt.add_media(role, part["file"]["file_data"], is_file=True)
        elif part["type"] == "image_url":
            prompt.add_media(role, part["image_url"]["url"], is_file=False)
        else:
            # A server caches by the token, so a prefix may end inside a message.
            for paragraph in part["text"].split("\n\n"):
                prompt.add(Part(role, paragraph, is_text=role != "system"))
    for call in message.get("tool_calls") or ():
        prompt.add_call(call["id"], call["function"]["name"], call["function"]["arguments"])


def completion(call: Call, reply: Reply, *, reports_cache: bool) -> Json:
    """A `stop_reason` is `max_tokens`, `refusal`, `malformed`, or any `finish_reason`."""
    message: Json = {"role": "assistant", "content": reply.text}
    if reply.thinking:
        message["reasoning_content"] = reply.thinking
    if calls := calls_of(reply):
        message["tool_calls"] = [
            {"id": f"call_{secrets.token_hex(8)}", "type": "function"}
            | {"function": {"name": name, "arguments": arguments}}
            for name, arguments in calls
        ]
    reason = reply.stop_reason or ("tool_calls" if calls else "stop")
    cache = {"prompt_tokens_details": {"cached_tokens": call.cache_read}} if reports_cache else {}
    return {
        "id": f"chatcmpl-{secrets.token_hex(12)}",
        "object": "chat.completion",
        "created": int(call.at),
        "model": call.model,
        "choices": [
            {"index": 0, "message": message, "finish_reason": _FINISHES.get(reason, reason)}
        ],
        "usage": {
            "prompt_tokens": call.prompt,
            "completion_tokens": call.output,
            "total_tokens": call.prompt + call.output,
            **cache,
        },
    }


def stream(whole: Json, *, with_usage: bool) -> Stream:
    (choice,), base = whole["choices"], whole | {"object": "chat.completion.chunk", "usage": None}

    def chunk(delta: Json, reason: str | None = None) -> bytes:
        return _sse(base | {"choices": [{"index": 0, "delta": delta, "finish_reason": reason}]})

    usage = _sse(base | {"choices": [], "usage": whole["usage"]}) if with_usage else b""
    end = chunk({}, choice["finish_reason"]) + usage + b"data: [DONE]\n\n"
    return Stream(
        [*map(chunk, _deltas(choice["message"])), end],
        _sse({"error": {"code": 503, "message": "The server is overloaded."}}),
        _sse({"error": {"code": 400, "message": FILTERED.message}}),
    )


def _deltas(message: Json) -> Iterator[Json]:
    yield {"role": "assistant", "content": None}
    for name in ("reasoning_content", "content"):
        yield from ({name: delta} for delta in deltas(message.get(name, "")))
    for index, call in enumerate(message.get("tool_calls", ())):
        function = call["function"]
        yield {"tool_calls": [call | {"index": index, "function": function | {"arguments": ""}}]}
        for delta in deltas(function["arguments"]):
            yield {"tool_calls": [{"index": index, "function": {"arguments": delta}}]}


def _sse(chunk: Json) -> bytes:
    return b"data: %b\n\n" % msgspec.json.encode(chunk)
