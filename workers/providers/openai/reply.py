"""A reply, put together from the Responses API's events."""

from __future__ import annotations

import json

from warmfront.shared.records.messages import Block, Native, Text, Thinking, ToolCall
from warmfront.shared.records.session_log import StopReason
from warmfront.shared.text import well_formed
from warmfront.workers.providers.base import Completion, Listener, ProviderFault
from warmfront.workers.providers.openai import wire
from warmfront.workers.providers.openai.faults import stream_fault
from warmfront.workers.providers.openai.wire import Json

WHO = "OpenAI"


class Assembly:
    def __init__(self, listener: Listener, *, writes_long: bool) -> None:
        self._listener, self._writes_long = listener, writes_long
        self._response: Json = {}
        self._done: dict[int, Json] = {}
        self._has_begun = self._has_text = self._needs_break = self.has_ended = False

    def add(self, event: Json) -> None:
        match kind := event.get("type", "error" if event.get("error") else ""):
            case "response.output_text.delta" if event["delta"]:
                self._listener.received(len(event["delta"]))
                self._listener.text("\n" * self._needs_break + event["delta"])
                self._has_text, self._needs_break = True, False
            case "response.reasoning_summary_text.delta" | "response.reasoning_text.delta":
                self._listener.received(len(event["delta"]))
                self._listener.text(event["delta"], "thinking")
            case "response.output_item.added":
                # `response.created` comes before the prompt is read, and so before it is cached.
                if not self._has_begun:
                    self._listener.began(None)
                self._listener.received(0)
                self._has_begun, self._needs_break = True, self._has_text
            case "response.output_item.done":
                self._done[event["output_index"]] = event["item"]
            case "response.completed" | "response.incomplete":
                self._response, self.has_ended = event["response"], True
            case "response.failed" | "error":
                error = event.get("response", event).get("error") or event
                raise stream_fault(WHO, error, billed=self._has_begun)
            case _ if kind.endswith(".delta"):
                self._listener.received(len(event.get("delta") or ""))

    def completion(self) -> Completion:
        if not self.has_ended:
            raise ProviderFault("transient", "The stream ended early.", billed=True)
        # The encrypted reasoning that may be sent back is that of each item's own last event.
        items = dict(enumerate(self._response.get("output") or ())) | self._done
        response = self._response | {"output": [items[index] for index in sorted(items)]}
        return completion_of(response, writes_long=self._writes_long)


def completion_of(response: Json, *, writes_long: bool) -> Completion:
    if response.get("error") or not (usage := response.get("usage")):
        raise stream_fault(WHO, response.get("error") or "The reply has no usage.", billed=True)
    items = list(response.get("output") or ())
    parts = (part for item in items if item["type"] == "message" for part in item["content"])
    refusals = [part["refusal"] for part in parts if part["type"] == "refusal"]
    reason = (response.get("incomplete_details") or {}).get("reason")
    stop: StopReason = "end"
    if refusals or reason == "content_filter":
        stop = "refused"
    elif response.get("status") == "incomplete":
        stop = "max_tokens"
        if items and items[-1]["type"] != "message":
            items.pop()  # It was cut short: half a call must not run, nor half a thought return.
    try:
        blocks = [block for item in items if (block := _block(item))]
    except (ValueError, RecursionError):
        blocks, stop = [], "refused" if stop == "refused" else "malformed"
    while blocks and isinstance(blocks[-1], Thinking):
        blocks.pop()
    if stop == "end" and any(isinstance(block, ToolCall) for block in blocks):
        stop = "tool_use"
    details = usage.get("input_tokens_details")
    tokens = wire.tokens_of(usage["input_tokens"], usage["output_tokens"], details, writes_long)
    return Completion(
        tuple(blocks),
        stop,
        tokens,
        response.get("id") or "",
        detail=well_formed(" ".join(refusals)),
        tier="flex" if response.get("service_tier") == "flex" else "standard",
    )


def _block(item: Json) -> Block | None:
    match item["type"]:
        case "message":
            text = well_formed("".join(part.get("text") or "" for part in item["content"]))
            return Text(text, phase=item.get("phase") or "") if text.strip() else None
        case "reasoning":
            summary = "\n\n".join(part["text"] for part in item.get("summary") or ())
            sealed = item.get("encrypted_content")
            return Thinking(well_formed(summary), sealed) if sealed else None
        case "function_call":
            return wire.tool_call(item.get("call_id"), item.get("name"), item.get("arguments"))
    return Native(json.dumps(item))
