"""Timed work for a cache that is about to lapse: ping it, compact its session, or let it go."""

from __future__ import annotations

import math
from dataclasses import replace

from warmfront.shared.catalogue.models import MILLION
from warmfront.shared.records.messages import Text
from warmfront.shared.store import Store
from warmfront.shared.store.prefix_cache import IdleState
from warmfront.workers.agent.metered_call import Meter
from warmfront.workers.agent.session import OpenSession
from warmfront.workers.cache.policy import lifetimes
from warmfront.workers.cache.policy.breakpoints import Lifetimes, Markers, place_markers
from warmfront.workers.cache.policy.diagnosis import fingerprint
from warmfront.workers.cache.policy.lifetimes import SPARE_SECONDS, Stakes
from warmfront.workers.cache.policy.prefixes import shared_prefixes, usage_key
from warmfront.workers.compaction.rewriting import Compactor
from warmfront.workers.context.entries import Entry, total_tokens
from warmfront.workers.context.pricing import Rewrite
from warmfront.workers.context.server_results import open_server_calls
from warmfront.workers.providers.base import Request


def is_worth_a_look(state: IdleState, now: float) -> bool:
    in_job = state.job_is_running and state.follow_up in ("turn", "prefix")
    return now < state.warm_until and (state.has_open_run or in_job or state.follow_up == "person")


def is_as_last_sent(session: OpenSession) -> bool:
    view, call = session.view, session.view.last_call
    if call is None or view.edited_since_call or call.model != session.model.name:
        return False
    now, then = fingerprint(view, session.agent, Markers(), {}), call.fingerprint
    if open_server_calls(view.entries[: view.intact]):
        return False  # A ping would run them.
    return view.intact > 0 and (now.thinking, now.effort) == (then.thinking, then.effort)


class KeepAlive:
    def __init__(
        self,
        session: OpenSession,
        state: IdleState,
        store: Store,
        meter: Meter,
        compactor: Compactor | None,
        queue: str,
    ) -> None:
        """With no compactor, the prompt is left as it is."""
        assert session.view.last_call
        self._session, self._state, self._call = session, state, session.view.last_call
        self._store, self._meter, self._compactor, self._queue = store, meter, compactor, queue
        self._now = store.clock()
        rates = session.model.rates(self._call.cached_tokens)
        self._read = rates.cache_read / MILLION
        self._premium = (rates.write(self._call.ttl) - rates.cache_read) / MILLION
        self._shared = shared_prefixes(session.view, session.agent, session.model)

    def decide(self) -> None:
        session, state, call = self._session, self._state, self._call
        if state.follow_up == "prefix" and not state.has_open_run:
            return self._hold_prefix()
        for_person = state.follow_up == "person" and not state.has_open_run
        waits = (
            self._store.agent_stats.waits(session.run.agent_name, self._now) if for_person else None
        )
        waited = state.warm_until - call.at
        compactor = None if session.view.open_calls else self._compactor
        rewriter = compactor and compactor.rewriter(self._now, warm=True, ttl=call.ttl)
        rewrite = rewriter.engine.smallest() if rewriter else None
        stakes = Stakes(call.cached_tokens * self._read, self._lapse_usd(rewrite))
        if session.can_ping and lifetimes.worth_pinging(
            stakes, state.pings, session.model.lifetime(call.ttl), waited, waits
        ):
            view, ttls = session.view, Lifetimes(call.ttl, call.ttl)
            sent = view.entries[: view.intact]
            markers = place_markers(view, sent, session.model, ttls, mark_tail=True)
            self._ping(
                self._meter.request(sent, 0, markers=markers), call.tokens.prompt, self._shared
            )
        elif rewriter and rewrite and rewrite.leaving and not state.has_open_run:
            chance = 1.0 if waits is None else lifetimes.return_chance(waits, waited, math.inf)
            if rewrite.summary_usd < chance * self._usd_when_cold(rewrite):
                rewriter.carry_out(replace(rewrite, reason="idle", cache_usd=0.0))

    def _lapse_usd(self, rewrite: Rewrite | None) -> float:
        """A lapse allows a free rewrite, and spares a prefix that others keep warm."""
        session, call = self._session, self._call
        assert session.view.pinned
        tokens = min(call.cached_tokens, rewrite.tokens_after if rewrite else math.inf)
        use = self._store.agent_stats.prefix_use(
            session.run.agent_name, usage_key(session.model, session.view.pinned.base)
        )
        if self._shared and (use.last_used or 0) > call.at:
            tokens -= session.view.head.tokens * session.view.scale
        return tokens * self._premium - (max(0.0, rewrite.rent_usd) if rewrite else 0.0)

    def _usd_when_cold(self, rewrite: Rewrite) -> float:
        """The cheaper of summarising after the lapse, and writing everything again."""
        assert self._compactor
        view = self._session.view
        leaving = round(total_tokens(rewrite.leaving) * view.scale)
        summary_usd = self._compactor.summariser(warm=False).usd(leaving)
        return min(summary_usd, (view.tokens - rewrite.tokens_after) * (self._premium + self._read))

    def _hold_prefix(self) -> None:
        """A later step of the job begins with the same tools and instructions."""
        session, store = self._session, self._store
        head, prefix = session.view.head, self._shared[:1]
        stakes = Stakes(head.tokens * self._read, head.tokens * self._premium)
        pays = lifetimes.worth_pinging(
            stakes, self._state.pings, session.model.lifetime("5m"), 0, None
        )
        if not (
            session.can_ping and pays and prefix and head.tokens >= session.model.min_cache_tokens
        ):
            return
        renewed = store.prefix_cache.warm_ttls(prefix, self._now + 2 * SPARE_SECONDS)[0]
        chore = f"ping:{prefix[0]}:{int(self._now // 60)}"
        if renewed or not self._store.workers.claim_chore(chore, 60):
            return self._look_again(self._now + 2 * SPARE_SECONDS)
        message = Entry(0, "user", (Text("."),))
        request = replace(self._meter.request([message], 0, markers=Markers("5m")), system=())
        self._ping(request, head.ceiling, prefix)

    def _look_again(self, warm_until: float) -> None:
        session, due = self._session, warm_until - SPARE_SECONDS
        queue, pings = self._queue, self._state.pings
        self._store.commit(
            self._store.prefix_cache.set_timer(session.run.session, queue, warm_until, due, pings)
        )

    def _ping(self, request: Request, ceiling: int, shared: list[str]) -> None:
        session, store = self._session, self._store
        seconds = session.model.lifetime(request.markers.longest)
        if request.cache_settings != self._call.fingerprint.settings:
            return  # It would write another cache, and not renew this one.
        answer = self._meter.call(request, "ping", ceiling)
        tokens = answer.completion.tokens
        # A ping that had to write found no cache to keep, and the next would fare no better.
        due = answer.at + lifetimes.ping_interval(seconds) if tokens.read > tokens.written else None
        warm_until, pings = answer.at + seconds, self._state.pings + 1
        self._meter.settle(
            answer.reservation,
            answer.settlement(),
            store.prefix_cache.mark_warm(dict.fromkeys(shared, seconds), answer.at),
            store.prefix_cache.set_timer(session.run.session, self._queue, warm_until, due, pings),
        )
