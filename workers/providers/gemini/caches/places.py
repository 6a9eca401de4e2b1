"""Where an explicit cache of a prompt could end, what it is called, and who would read it."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from functools import partial

import msgspec

from warmfront.shared.definitions.agent import Agent
from warmfront.shared.records.jobs import RunSpec
from warmfront.shared.text import digest
from warmfront.workers.cache.policy.breakpoints import Place
from warmfront.workers.context.entries import Entry, block_tokens, total_tokens
from warmfront.workers.context.view import View
from warmfront.workers.providers.gemini.caches.cost import LIFETIME_SECONDS, Forecast

HEAD: Place = (0, 0)
FIRST_GROWTH_TOKENS = 500
FIRST_TOOL_CALLS = 2
"""How many calls an agent with tools is taken to make after its first."""
DEMAND_SECONDS = 450
"""The mean length of the period over which recent jobs are counted."""


def shared_places(view: View) -> list[Place]:
    """The head, then each point up to which other sessions begin as this one does."""
    first = view.entries[0]
    return [HEAD, *((0, cut) for cut in first.cuts if 0 < cut < len(first.blocks))]


def own_place(view: View) -> Place:
    """The end of the last request, so that the cache and the rest both end on the user's turn."""
    entries = view.entries
    replies = (n for n in reversed(range(len(entries))) if entries[n].kind == "reply")
    position = next(replies, None)
    return (len(entries) - 1, len(entries[-1].blocks) - 1) if position is None else (position, 0)


def tokens_until(view: View, place: Place) -> int:
    position, blocks = place
    begun = sum(map(block_tokens, view.entries[position].blocks[:blocks]))
    return round((view.fixed_tokens + total_tokens(view.entries[:position]) + begun) * view.scale)


def cache_id(account: str, model: str, view: View, place: Place) -> str:
    """SHA-256 of all that the cache would hold. Empty if the prompt has no such place."""
    position, blocks = place
    if position >= len(view.entries):
        return ""
    whole = b"".join([entry.memo("identity", _identity) for entry in view.entries[:position]])
    opening = partial(_opening, blocks=blocks)
    begun = view.entries[position].memo(f"first {blocks}", opening) if blocks else b""
    return digest(account, model, view.head.ref, digest(*view.system), whole, begun)


def _identity(entry: Entry) -> bytes:
    return entry.digest + bytes([entry.kind == "reply", entry.is_error])


def _opening(entry: Entry, blocks: int) -> bytes:
    return hashlib.sha256(msgspec.msgpack.encode(entry.blocks[:blocks])).digest()


def own_forecast(view: View, agent: Agent, run: RunSpec, now: float) -> Forecast:
    """A session is taken to make as many more calls as it has made."""
    last, has_tools = view.last_call, bool(agent.tools or agent.mcp_servers or agent.delegates)
    calls = 1 + max(view.turn, FIRST_TOOL_CALLS * has_tools)
    if run.follow_up not in ("person", "turn") and view.progress:
        calls = min(calls if has_tools else 1, agent.max_steps - view.progress.steps)
    apart = max(0.0, now - last.at) if last else 0.0
    recent = [entry for entry in view.entries[-40:] if entry.turn > 0]
    steps = sum(entry.kind == "reply" for entry in recent)
    growth = total_tokens(recent) * view.scale / steps if steps else FIRST_GROWTH_TOKENS
    idle = LIFETIME_SECONDS if run.is_chat else 0.0
    return Forecast(1 if apart >= LIFETIME_SECONDS else max(1, calls), apart, growth, idle)


def shared_forecasts(view: View, run: RunSpec, jobs: int) -> Iterator[tuple[Place, Forecast]]:
    """For a session's first call: its wave, and as many more jobs as have come lately."""
    for cut, readers in zip((0, *view.entries[0].cuts), run.ask.readers, strict=False):
        if readers > 1:
            yield (0, cut), Forecast(readers)
    if jobs > 1:
        yield HEAD, Forecast(jobs, DEMAND_SECONDS / jobs, idle_seconds=LIFETIME_SECONDS)
