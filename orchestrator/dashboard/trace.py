"""A session's trace as its calls, and what happened around them, in words. Pure."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, Literal, NamedTuple

from warmfront.orchestrator.dashboard import formats
from warmfront.shared.records.events import Event
from warmfront.shared.records.session_log import Edited, Hide, Note, Replace
from warmfront.shared.records.usage import Tokens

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
    "refused": "The provider refused the turn.",
    "rejected": "The provider refused this content.",
    "parted": "A server tool's call or a citation had lost its other half.",
    "large": "The result was too large to show whole.",
    "repeated": "An earlier result says the same.",
    "model_changed": "Thinking cannot be passed to another model.",
    "prefix_changed": "Thinking is bound to the instructions and tools, which changed.",
}


@dataclass
class Call:
    number: int
    event: Event
    tokens: Tokens
    marks: dict[Mark, str] = field(default_factory=dict)
    """With the title of what happened."""


class Happening(NamedTuple):
    mark: Mark
    call: int
    """The number of the call that it led up to or was found in, which may be yet to come."""
    at: float
    title: str
    reason: str
    tokens: str = ""
    usd: float | None = None
    more: str = ""
    is_rewrite: bool = False


def tokens_of(event: Event) -> Tokens:
    counts = event.data.get("usage", {})
    return Tokens(**{name: counts[name] for name in Tokens.__struct_fields__ if name in counts})


def describe_tokens(read: float, written: float, uncached: float) -> str:
    return f"{read:,.0f} read, {written:,.0f} written, {uncached:,.0f} uncached"


def describe_call(event: Event) -> str:
    data, tokens = event.data, tokens_of(event)
    name = CALL_NAMES.get(data.get("kind", ""), "Call")
    name += {"batch": ", in a batch", "flex": ", on flex"}.get(data.get("tier", ""), "")
    if event.type != "model.request.completed":
        return f"{name} failed\n{data.get('error', 'Its worker died.')}"
    prompt = describe_tokens(tokens.read, tokens.written, tokens.uncached)
    return f"{name}\n{prompt}\n{tokens.output:,} output, {formats.usd(data['usd'])}"


def describe_edit(edited: Edited) -> str:
    refs: dict[str, list[int]] = {"Hid": [], "Shortened": [], "Removed the thinking of": []}
    for edit in edited.edits:
        if isinstance(edit, Replace):
            refs["Shortened"].append(edit.id)
        elif not isinstance(edit, Note):
            refs["Hid" if isinstance(edit, Hide) else "Removed the thinking of"] += map(
                abs, edit.ids
            )
    return " ".join(f"{verb} {_messages(sorted(of))}." for verb, of in refs.items() if of)


def _messages(refs: Sequence[int]) -> str:
    if len(refs) <= 3:
        return ", ".join(f"#{ref}" for ref in refs)
    return f"{len(refs):,} messages, from #{refs[0]} to #{refs[-1]}"


def read_trace(events: Sequence[Event]) -> tuple[list[Call], list[Happening]]:
    calls: list[Call] = []
    happenings: list[Happening] = []
    for reason, group in groupby(events, _edit_reason):
        if reason:
            happenings.append(_rewrite(list(group), reason, len(calls) + 1))
            continue
        for event in group:
            if event.type == "model.request.completed":
                calls.append(Call(len(calls) + 1, event, tokens_of(event)))
                happenings += [_ping(calls)] if event.data["kind"] == "ping" else []
            elif event.data.get("cause") == "context_edited" and _add_to_edit(happenings, event):
                continue
            elif not event.type.startswith("tool."):
                # A break is found in the reply before it. All else comes before its call.
                happenings.append(_happening(event, len(calls) + (event.type != "cache.break")))
    for happening in happenings:
        if 0 < happening.call <= len(calls):
            calls[happening.call - 1].marks[happening.mark] = happening.title
    return calls, happenings


def why_edited(reason: str) -> str:
    return EDIT_REASONS.get(reason, formats.words(reason))


def _add_to_edit(happenings: list[Happening], found: Event) -> bool:
    """The break that follows an edit is its price, which the edit has stated already."""
    for number in reversed(range(len(happenings))):
        if (edit := happenings[number]).is_rewrite:
            lost = formats.compact(found.data["lost_tokens"])
            happenings[number] = edit._replace(more=f"{edit.more}. It gave up {lost} of cache.")
            return True
    return False


def _edit_reason(event: Event) -> str | None:
    return event.data["reason"] if event.type in ("context.edited", "context.compacted") else None


def _rewrite(edits: Sequence[Event], reason: str, call: int) -> Happening:
    """Each layer reports its own part of one decision."""
    freed: Counter[str] = Counter()
    for edit in edits:
        freed[_layer(edit.data)] += edit.data["freed_tokens"]
    layers = (
        f"{layer} ({_change(tokens)})" if tokens else layer for layer, tokens in freed.items()
    )
    compacted = any(edit.type == "context.compacted" for edit in edits)
    return Happening(
        mark="edit",
        call=call,
        at=edits[0].at,
        title="Edit with compaction" if compacted else "Edit",
        reason=why_edited(reason),
        tokens=_change(freed.total()),
        usd=sum(edit.data["usd"] for edit in edits),
        more=f"Layers: {', '.join(layers)}",
        is_rewrite=True,
    )


def _change(freed: int) -> str:
    return f"{formats.compact(abs(freed))} {'freed' if freed >= 0 else 'added'}"


def _ping(calls: Sequence[Call]) -> Happening:
    call = calls[-1]
    idle = formats.duration(call.event.at - calls[max(0, len(calls) - 2)].event.at)
    reason = f"Idle for {idle}. A read was likely to cost less than a lapse."
    if call.tokens.written > call.tokens.read:
        reason += " The cache had gone already."
    kept = f"{formats.compact(call.tokens.read + call.tokens.written)} kept warm"
    return Happening(
        "ping", call.number, call.event.at, CALL_NAMES["ping"], reason, kept, call.event.data["usd"]
    )


def _happening(event: Event, call: int) -> Happening:
    data = event.data

    def found(mark: Mark, title: str, reason: str, tokens: str = "") -> Happening:
        advice = f"What to do: {data['advice']}" if "advice" in data else ""
        return Happening(mark, call, event.at, title, reason, tokens, data.get("usd"), advice)

    match event.type:
        case "cache.break":
            title = f"Break: {formats.phrase(data['cause'])}"
            lost = f"{formats.compact(data['lost_tokens'])} lost"
            return found("break", title, _sentence(data["detail"]), lost)
        case "cache.warmup":
            return found("note", "Warm-up", "It waited for another run to cache a shared prefix.")
        case "cache.prefix":
            size = formats.compact(data["tokens"]) if "tokens" in data else ""
            return found("note", "Prefix pinned", _sentence(data["change"]), size)
        case "cache.extended":
            longer = formats.duration(data["seconds"])
            return found("ping", "Explicit cache extended", f"Its storage was paid for {longer}.")
        case "mcp.unavailable":
            return found("error", f"MCP server {data['server']} unavailable", data["error"])
        case "model.switched":
            return found(
                "note", f"Switched to {data['to']}", f"From {data['from']}: {data['reason']}"
            )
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


def _sentence(text: str) -> str:
    return f"{text[:1].upper()}{text[1:]}."


def _layer(data: Mapping[str, Any]) -> str:
    return formats.phrase(data["layer"])
