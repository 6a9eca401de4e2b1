"""Gathers what the cache's decisions need from the store, and makes them for one call."""

from __future__ import annotations

from dataclasses import dataclass

from warmfront.shared.policies import TTL_SECONDS
from warmfront.workers.cache import retention
from warmfront.workers.cache.breakpoints import Lifetimes, Markers, place_markers
from warmfront.workers.cache.prefixes import shared_prefixes, usage_key
from warmfront.workers.context.entries import total_tokens
from warmfront.workers.work import Work

LEAST_TURN_TOKENS = 500


@dataclass(frozen=True)
class CachePlan:
    warm: bool
    """Whether the session's last request is still cached, which is what the fence stands on."""
    warm_until: float
    ttls: Lifetimes
    marks: bool


def plan_cache(work: Work, now: float) -> CachePlan:
    view, policy, last = work.view, work.agent.cache, work.view.last_call
    warm_until = last.at + TTL_SECONDS[last.ttl] if last else 0.0
    if last and now >= warm_until:
        warm_until = max(warm_until, work.store.warmth.warm_until(work.run.session))
    same = last and (last.model, last.fingerprint.prefix) == (work.model.name, view.head.ref)
    cached = last and view.intact > 0 and (last.cached_tokens > 0 or not work.model.markers)
    warm = bool(same and cached and now < warm_until)

    ttls, marks = Lifetimes(), policy.enabled and work.model.markers > 0
    if not marks:
        pass
    elif policy.ttl != "auto":
        ttls = Lifetimes(policy.ttl, policy.ttl)
    elif view.unread_writes >= retention.UNREAD_WRITES:
        marks = not retention.session_goes_unread(view.unread_writes)
    elif last and warm:
        ttls = Lifetimes(last.ttl, last.ttl)
    else:
        ttls, marks = _cold_start(work, now)
    return CachePlan(warm, warm_until, ttls, marks)


def _cold_start(work: Work, now: float) -> tuple[Lifetimes, bool]:
    """A lifetime is chosen only here, since a longer one does not extend a live entry."""
    view, warmth, run = work.view, work.store.warmth, work.run
    assert view.pinned
    rates = work.model.rates(view.tokens)
    use = warmth.prefix_use(run.agent_name, usage_key(work.model, view.pinned.base))
    ttls = Lifetimes(retention.shared_ttl(use, rates))
    if run.is_chat:
        per_turn = max(LEAST_TURN_TOKENS, total_tokens(view.entries) // view.user_turns)
        waits = warmth.waits(run.agent_name, now)
        own = retention.own_ttl(waits, rates, view.tokens, per_turn, can_ping=work.can_ping)
        if own == "1h":
            live = warmth.warm_ttls(shared_prefixes(view, work.agent, work.model), now)
            ttls = ttls if TTL_SECONDS["5m"] in live else Lifetimes("1h", "1h")
    alone = not (view.last_call or run.share)
    return ttls, not (alone and ttls == Lifetimes() and retention.prefix_goes_unread(use, now))


def markers_for(work: Work, plan: CachePlan) -> Markers:
    if not plan.marks:
        return Markers()
    agent, view = work.agent, work.view
    # With no tool to call and no turn to come, nothing would read the tail.
    continues = agent.tools or agent.mcp_servers or agent.delegates or view.last_call
    mark_tail = bool(continues or work.run.sequel in ("person", "turn"))
    return place_markers(view, view.entries, work.model, plan.ttls, mark_tail=mark_tail)
