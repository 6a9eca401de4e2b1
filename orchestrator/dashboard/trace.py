"""A session's trace as its calls, and what happened around them, in words. Pure."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from warmfront.orchestrator.dashboard import formats
from warmfront.shared.events import Event
from warmfront.shared.usage import Tokens

Mark = Literal["edit", "ping", "break", "error", "note"]
CALL_NAMES = {
    "step": "Model call",
    "summary": "Summary",
    "ping": "Keep-alive ping",
    "cache": "Explicit cache",
}
EDIT_REASONS = {
    "cold": "The cache was cold anyway, so the rewrite was free.",
    "rent": "Reading this history again had come to cost as much as rewriting it.",
    "limit": "The prompt had passed a limit set for this agent.",
    "price_tier": "The prompt was nearing a dearer price tier.",
    "window": "The prompt was nearing the model's window.",
    "overflow": "The provider found the prompt too long.",
    "idle": "The cache was about to lapse, and it was cheaper to compact before that.",
    "model_changed": "Thinking cannot be passed to another model.",
    "prefix_changed": "Thinking is bound to the instructions and tools, which changed.",
}


@dataclass
class Call:
    number: int
    event: Event
    tokens: Tokens
    marks: set[Mark] = field(default_factory=set)


class Happening(NamedTuple):
    mark: Mark
    call: int
    """The number of the call that it led up to or was found in, which may be yet to come."""
    at: float
    title: str
    reason: str
    tokens: str = ""
    usd: float | None = None


def tokens_of(event: Event) -> Tokens:
    counts = event.data.get("usage", {})
    return Tokens(**{name: counts[name] for name in Tokens.__struct_fields__ if name in counts})


def describe_tokens(read: float, written: float, uncached: float) -> str:
    return f"{read:,.0f} read, {written:,.0f} written, {uncached:,.0f} uncached"


def describe_call(event: Event) -> str:
    data, tokens = event.data, tokens_of(event)
    name = CALL_NAMES.get(data.get("kind", ""), "Call")
    if event.type != "model.request.completed":
        return f"{name} failed\n{data.get('error', 'Its worker died.')}"
    prompt = describe_tokens(tokens.read, tokens.written, tokens.uncached)
    return f"{name}\n{prompt}\n{tokens.output:,} output, {formats.usd(data['usd'])}"


def read_trace(events: Sequence[Event]) -> tuple[list[Call], list[Happening]]:
    calls: list[Call] = []
    happenings: list[Happening] = []
    for event in events:
        if event.type == "model.request.completed":
            calls.append(Call(len(calls) + 1, event, tokens_of(event)))
            if event.data["kind"] == "ping":
                happenings.append(_ping(calls))
        elif not event.type.startswith("tool."):
            # A break is found in the reply before it. All else comes before its call.
            number = len(calls) + (event.type != "cache.break")
            happenings.append(_happening(event, number))
    for happening in happenings:
        if 0 < happening.call <= len(calls):
            calls[happening.call - 1].marks.add(happening.mark)
    return calls, happenings


def _ping(calls: Sequence[Call]) -> Happening:
    call = calls[-1]
    idle = formats.duration(call.event.at - calls[max(0, len(calls) - 2)].event.at)
    reason = f"After {idle} without a call, a read was expected to cost less than a lapse."
    if call.tokens.written > call.tokens.read:
        reason += " The cache had gone already."
    kept = f"{formats.compact(call.tokens.read + call.tokens.written)} kept warm"
    return Happening(
        "ping", call.number, call.event.at, CALL_NAMES["ping"], reason, kept, call.event.data["usd"]
    )


def _happening(event: Event, call: int) -> Happening:
    data = event.data

    def found(mark: Mark, title: str, reason: str, tokens: str = "") -> Happening:
        return Happening(mark, call, event.at, title, reason, tokens, data.get("usd") or None)

    match event.type:
        case "context.edited" | "context.compacted":
            title = "Compaction" if event.type == "context.compacted" else f"Edit: {_layer(data)}"
            reason = EDIT_REASONS.get(data["reason"], formats.words(data["reason"]))
            change = "freed" if data["freed_tokens"] >= 0 else "added"
            return found(
                "edit", title, reason, f"{formats.compact(abs(data['freed_tokens']))} {change}"
            )
        case "cache.break":
            title = f"Break: {data['cause'].replace('_', ' ')}"
            detail = data["detail"][:1].upper() + data["detail"][1:]
            lost = f"{formats.compact(data['lost_tokens'])} lost"
            return found("break", title, f"{detail}. To do: {data['advice']}", lost)
        case "cache.warmup":
            return found("note", "Warm-up", "It waited for another run to cache a shared prefix.")
        case "cache.prefix":
            change = data.get("change")
            reason = f"Changed: {change}." if change else "The tools and instructions were pinned."
            size = formats.compact(data["tokens"]) if "tokens" in data else ""
            return found("note", "Prefix", reason, size)
        case "cache.unstable":
            return found("error", "Unstable prefix", f"What keeps changing: {data['part']}.")
        case "session.error":
            where = f" in {_layer(data)}" if "layer" in data else ""
            return found("error", f"Error{where}", data.get("error", ""))
        case "model.request.failed" | "model.request.lost":
            title, _, reason = describe_call(event).partition("\n")
            return found("error", title, reason)
    details = ", ".join(f"{name}: {value}" for name, value in data.items())
    return found("note", formats.words(event.type.replace(".", " ")), details)


def _layer(data: Mapping[str, Any]) -> str:
    return str(data["layer"]).replace("_", " ")
