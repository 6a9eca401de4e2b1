"""Gathers what the cache's decisions need from the store, and makes them for one call."""

from __future__ import annotations

from dataclasses import dataclass

from warmfront.shared.store import Store
from warmfront.workers.agent.session import OpenSession
from warmfront.workers.cache.policy import lifetimes
from warmfront.workers.cache.policy.breakpoints import Lifetimes, Markers, place_markers
from warmfront.workers.cache.policy.prefixes import shared_prefixes, usage_key
from warmfront.workers.context.entries import total_tokens

LEAST_TURN_TOKENS = 500


@dataclass(frozen=True)
class CachePlan:
    warm: bool
    """Whether the session's last request is still cached, which is what the fence stands on."""
    warm_until: float
    ttls: Lifetimes
    marks: bool


def plan_cache(session: OpenSession, store: Store, now: float) -> CachePlan:
    view, policy, last = session.view, session.agent.cache, session.view.last_call
    warm_until = last.warm_until if last else 0.0
    if last and now >= warm_until:
        warm_until = max(warm_until, store.prefix_cache.warm_until(session.run.session))
    same = last and (last.model, last.fingerprint.prefix) == (session.model.name, view.head.ref)
    cached = last and view.intact > 0 and (last.cached_tokens > 0 or not session.model.markers)
    warm = bool(same and cached and now < warm_until)

    ttls, marks = Lifetimes(), policy.enabled and session.model.markers > 0
    if not marks:
        pass
    elif policy.ttl != "auto":
        ttls = Lifetimes(policy.ttl, policy.ttl)
    elif view.unread_writes >= lifetimes.UNREAD_WRITES:
        marks = not lifetimes.session_goes_unread(view.unread_writes)
    elif last and warm:
        ttls = Lifetimes(last.ttl, last.ttl)
    else:
        ttls, marks = _cold_start(session, store, now)
    return CachePlan(warm, warm_until, ttls, marks)


def _cold_start(session: OpenSession, store: Store, now: float) -> tuple[Lifetimes, bool]:
    """A lifetime is chosen only here, since a longer one does not extend a live entry."""
    view, run = session.view, session.run
    assert view.pinned
    rates = session.model.rates(view.tokens)
    use = store.agent_stats.prefix_use(run.agent_name, usage_key(session.model, view.pinned.base))
    ttls = Lifetimes(lifetimes.shared_ttl(use, rates))
    if run.is_chat:
        per_turn = max(LEAST_TURN_TOKENS, total_tokens(view.entries) // view.user_turns)
        waits = store.agent_stats.waits(run.agent_name, now)
        own = lifetimes.own_ttl(
            waits, session.model, view.tokens, per_turn, can_ping=session.can_ping
        )
        if own == "1h":
            live = store.prefix_cache.warm_ttls(
                shared_prefixes(view, session.agent, session.model), now
            )
            ttls = ttls if session.model.lifetime("5m") in live else Lifetimes("1h", "1h")
    alone = not (view.last_call or run.share)
    return ttls, not (
        alone and ttls == Lifetimes() and lifetimes.prefix_goes_unread(use, session.model, now)
    )


def markers_for(session: OpenSession, plan: CachePlan) -> Markers:
    if not plan.marks:
        return Markers()
    agent, view = session.agent, session.view
    # With no tool to call and no turn to come, nothing would read the tail.
    continues = agent.tools or agent.mcp_servers or agent.delegates or view.last_call
    mark_tail = bool(continues or session.run.follow_up in ("person", "turn"))
    return place_markers(view, view.entries, session.model, plan.ttls, mark_tail=mark_tail)
