"""Fingerprints before a call, and the cause of a break after it."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from warmfront.shared.catalogue.models import MILLION, Model
from warmfront.shared.definitions.agent import Agent
from warmfront.shared.records.messages import Prefix
from warmfront.shared.records.session_log import Call, Fingerprint
from warmfront.shared.text import digest
from warmfront.workers.cache.policy.breakpoints import Markers, out_of_reach
from warmfront.workers.context.entries import Entry
from warmfront.workers.context.view import View

SHORTFALL_SHARE = 0.05
SHORTFALL_TOKENS = 2_000
EXCERPT_CHARS = 40

Cause = Literal[
    "model_changed",
    "system_changed",
    "tools_changed",
    "retention_changed",
    "thinking_changed",
    "effort_changed",
    "settings_changed",
    "markers_changed",
    "ttl_expired",
    "context_edited",
    "messages_changed",
    "lookback_exceeded",
    "server_eviction",
]
ADVICE: dict[Cause, str] = {
    "model_changed": "Keep one model for a session, or change it when the cache is cold anyway.",
    "system_changed": "Send what changes with the message, not in the instructions.",
    "tools_changed": "Keep the tool list fixed, and narrow it with allowed_tools.",
    "retention_changed": "Keep one cache lifetime for a session.",
    "thinking_changed": "Keep one thinking setting for a session.",
    "effort_changed": "Keep one effort setting for a session.",
    "settings_changed": "Keep one tool choice, schema and set of server tools for a session.",
    "markers_changed": "Leave caching on for the whole session.",
    "ttl_expired": "Nothing, if keep_alive is on: keeping it longer was not expected to pay.",
    "context_edited": "Nothing: the edit was bought because it repays this write.",
    "messages_changed": "Look for a proxy that rewrites requests, or a change to the stored log.",
    "lookback_exceeded": "Send fewer blocks in one turn, or allow the model more markers.",
    "server_eviction": "Nothing, unless it recurs: the provider dropped the entry early.",
}
_REPORTED: dict[str, Cause] = {
    "model_changed": "model_changed",
    "system_changed": "system_changed",
    "tools_changed": "tools_changed",
    "messages_changed": "messages_changed",
}


class Break(NamedTuple):
    cause: Cause
    detail: str
    lost_tokens: int
    usd: float
    advice: str


class Difference(NamedTuple):
    part: Literal["system", "tools"]
    where: str
    excerpt: str = ""
    """Prompt text, so it goes into events and never into logs."""

    def __str__(self) -> str:
        return f"{self.where}: {self.excerpt}" if self.excerpt else self.where


def fingerprint(
    view: View, agent: Agent, markers: Markers, settings: dict[str, str]
) -> Fingerprint:
    return Fingerprint(
        prefix=view.head.ref,
        private_system=digest(*view.system) if view.system else "",
        messages=_messages_digest(view.entries),
        entries=len(view.entries),
        thinking=str(agent.thinking or ""),
        effort=agent.effort or "",
        marked=bool(markers),
        settings=settings,
    )


def _messages_digest(entries: Sequence[Entry]) -> str:
    return hashlib.sha256(b"".join([entry.digest for entry in entries])).hexdigest()


def diagnose(
    view: View,
    call: Call,
    model: Model,
    markers: Markers,
    warm_until: float,
    reported: str | None,
    load_prefix: Callable[[str], Prefix],
) -> Break | None:
    """`view` is as it was when the call was sent. `reported` is the provider's own diagnosis."""
    before = view.last_call
    if before is None or call.tokens.cache_read is None:
        return None
    lost = before.cached_tokens - call.tokens.read
    if lost <= max(SHORTFALL_TOKENS, before.cached_tokens * SHORTFALL_SHARE):
        return None

    def cause() -> tuple[Cause, str]:
        old, new = before.fingerprint, call.fingerprint
        if before.model != call.model:
            return "model_changed", f"from {before.model} to {call.model}"
        if old.prefix != new.prefix:
            found = difference(load_prefix(old.prefix), view.head.prefix)
            return "system_changed" if found.part == "system" else "tools_changed", str(found)
        if old.private_system != new.private_system:
            return "system_changed", "the session's own instructions"
        if call.at >= warm_until:
            return "ttl_expired", f"{call.at - before.at:,.0f} s since the last call"
        if before.ttl != call.ttl:
            return "retention_changed", f"from {before.ttl} to {call.ttl}"
        if old.thinking != new.thinking:
            return "thinking_changed", f"from {old.thinking!r} to {new.thinking!r}"
        if old.effort != new.effort:
            return "effort_changed", f"from {old.effort!r} to {new.effort!r}"
        if differing := {name for name, _ in old.settings.items() ^ new.settings.items()}:
            return "settings_changed", ", ".join(sorted(differing))
        if view.edited_since_call:
            return "context_edited", f"from message {view.intact + 1} of {len(view.entries)}"
        if old.marked != new.marked:
            return "markers_changed", "the request carried no markers"
        if _messages_digest(view.entries[: old.entries]) != old.messages:
            return "messages_changed", f"among the first {old.entries} messages"
        if model.markers and out_of_reach(view.entries, old.entries, markers, model.lookback):
            return "lookback_exceeded", f"{model.lookback} or more blocks since the last call"
        if reported in _REPORTED:
            return _REPORTED[reported], "as the provider saw it; what was sent had not changed"
        return "server_eviction", f"after {call.at - before.at:,.0f} s, with nothing changed"

    found, detail = cause()
    if found == "server_eviction" and not model.markers:
        return None  # Implicit caching promises no hit, and explicit caches change by design.
    rates = model.rates(call.tokens.prompt)
    paid_again = min(lost, call.tokens.prompt - call.tokens.read)
    rate = rates.write(call.ttl) if call.tokens.written else rates.input
    return Break(
        found, detail, lost, paid_again * (rate - rates.cache_read) / MILLION, ADVICE[found]
    )


def difference(old: Prefix, new: Prefix) -> Difference:
    """The first place where two prefixes differ. Only a break or a warning pays for this."""
    before, after = "\n".join(old.system), "\n".join(new.system)
    if before != after:
        start = len(os.path.commonprefix([before, after]))
        shown = slice(max(0, start - EXCERPT_CHARS), start + EXCERPT_CHARS)
        where = f"the instructions, line {after.count(chr(10), 0, start) + 1}"
        return Difference("system", where, f"{before[shown]!r} became {after[shown]!r}")
    was, now = ({t.name: digest(t.text, str(t.deferred)) for t in p.tools} for p in (old, new))
    changes = [
        *(f"{name} removed" for name in was if name not in now),
        *(f"{name} added" for name in now if name not in was),
        *(f"{name} changed" for name in now if was.get(name, now[name]) != now[name]),
    ]
    return Difference("tools", f"the tools ({', '.join(changes[:10]) or 'a guide changed'})")
