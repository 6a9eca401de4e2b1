"""Timed work for a cache that is about to lapse: ping it, compact its session, or let it go."""

from __future__ import annotations

import contextlib
import math
from dataclasses import replace

from warmfront.shared.messages import Text
from warmfront.shared.models import MILLION
from warmfront.shared.policies import TTL_SECONDS
from warmfront.shared.store.warmth import IdleState
from warmfront.workers import calls
from warmfront.workers.cache import retention
from warmfront.workers.cache.breakpoints import Lifetimes, Markers, place_markers
from warmfront.workers.cache.diagnosis import fingerprint
from warmfront.workers.cache.prefixes import shared_prefixes, usage_key
from warmfront.workers.cache.retention import SPARE_SECONDS, Stakes
from warmfront.workers.context.entries import Entry, total_tokens
from warmfront.workers.context.pricing import Rewrite
from warmfront.workers.control import Control
from warmfront.workers.outcomes import Halt, LeaseLost, Pause
from warmfront.workers.providers.base import ProviderFault, Request
from warmfront.workers.rewriting import Rewriter
from warmfront.workers.runtime import Runtime
from warmfront.workers.summariser import Summariser
from warmfront.workers.work import Work


def tend(runtime: Runtime, session: str) -> None:
    """Needs no lease: a ping writes nothing to the log, and is due while a tool holds that."""
    state = runtime.store.warmth.idle_state(session)
    if state is None or runtime.clock() >= state.warm_until:
        return
    in_job = state.job_is_running and state.sequel in ("turn", "prefix")
    if not (state.has_open_run or in_job or state.sequel == "person"):
        return
    with runtime.keeper.keeping(Control()) as control:
        work = None
        # A budget, the provider or the user may come first. The cache then lapses.
        with contextlib.suppress(Halt, Pause, LeaseLost, ProviderFault):
            work = Work(runtime, state.assignment, control)
            if _is_as_last_sent(work):
                _Tending(work, state).decide()
        if work:
            work.journal.close(will_return=True)


def _is_as_last_sent(work: Work) -> bool:
    view, call = work.view, work.view.last_call
    if call is None or view.edited_since_call or call.model != work.model.name:
        return False
    now, then = fingerprint(view, work.agent, Markers()), call.fingerprint
    return view.intact > 0 and (now.thinking, now.effort) == (then.thinking, then.effort)


class _Tending:
    def __init__(self, work: Work, state: IdleState) -> None:
        assert work.view.last_call
        self._work, self._state, self._call = work, state, work.view.last_call
        self._now = work.runtime.clock()
        rates = work.model.rates(self._call.cached_tokens)
        self._read = rates.cache_read / MILLION
        self._premium = (rates.write(self._call.ttl) - rates.cache_read) / MILLION
        self._shared = shared_prefixes(work.view, work.agent, work.model)

    def decide(self) -> None:
        work, state, call = self._work, self._state, self._call
        if state.sequel == "prefix" and not state.has_open_run:
            return self._hold_prefix()
        for_person = state.sequel == "person" and not state.has_open_run
        waits = work.store.warmth.waits(work.run.agent_name, self._now) if for_person else None
        waited = state.warm_until - call.at
        can_edit = not work.view.open_calls and self._find_layers()
        rewriter = Rewriter(work, self._now, warm=True, ttl=call.ttl)
        rewrite = rewriter.engine.smallest() if can_edit else None

        stakes = Stakes(call.cached_tokens * self._read, self._lapse_usd(rewrite))
        if work.can_ping and retention.worth_pinging(stakes, state.pings, call.ttl, waited, waits):
            view, ttls = work.view, Lifetimes(call.ttl, call.ttl)
            sent = view.entries[: view.intact]
            markers = place_markers(view, sent, work.model, ttls, mark_tail=True)
            self._ping(work.request(sent, 0, markers=markers), call.tokens.prompt, self._shared)
        elif rewrite and rewrite.leaving and not state.has_open_run:
            chance = 1.0 if waits is None else retention.return_chance(waits, waited, math.inf)
            if rewrite.summary_usd < chance * self._usd_when_cold(rewrite):
                rewriter.carry_out(replace(rewrite, reason="idle", cache_usd=0.0))

    def _find_layers(self) -> bool:
        """A rewrite without the user's own layers would keep what they are there to remove."""
        work = self._work
        with contextlib.suppress(Halt):
            if work.agent.context.layers:
                work.code = work.runtime.code.find(work.run, work.agent)
            return True
        return False

    def _lapse_usd(self, rewrite: Rewrite | None) -> float:
        """A lapse allows a free rewrite, and spares a prefix that others keep warm."""
        work, call = self._work, self._call
        assert work.view.pinned
        tokens = min(call.cached_tokens, rewrite.tokens_after if rewrite else math.inf)
        use = work.store.warmth.prefix_use(
            work.run.agent_name, usage_key(work.model, work.view.pinned.base)
        )
        if self._shared and (use.last_used or 0) > call.at:
            tokens -= work.view.head.tokens * work.view.scale
        return tokens * self._premium - (max(0.0, rewrite.rent_usd) if rewrite else 0.0)

    def _usd_when_cold(self, rewrite: Rewrite) -> float:
        """The cheaper of summarising after the lapse, and writing everything again."""
        view = self._work.view
        leaving = round(total_tokens(rewrite.leaving) * view.scale)
        summary_usd = Summariser(self._work, warm=False).usd(leaving)
        return min(summary_usd, (view.tokens - rewrite.tokens_after) * (self._premium + self._read))

    def _hold_prefix(self) -> None:
        """A later step of the job begins with the same tools and instructions."""
        work, warmth = self._work, self._work.store.warmth
        head, prefix = work.view.head, self._shared[:1]
        stakes = Stakes(head.tokens * self._read, head.tokens * self._premium)
        pays = retention.worth_pinging(stakes, self._state.pings, "5m", 0, None)
        if not (work.can_ping and pays and prefix and head.tokens >= work.model.min_cache_tokens):
            return
        renewed = warmth.warm_ttls(prefix, self._now + 2 * SPARE_SECONDS)[0]
        chore = f"ping:{prefix[0]}:{int(self._now // 60)}"
        if renewed or not work.store.workers.take_turn(chore, 60):
            return self._look_again(self._now + 2 * SPARE_SECONDS)
        message = Entry(0, "user", (Text("."),))
        request = replace(work.request([message], 0, markers=Markers("5m")), system=())
        self._ping(request, head.ceiling, prefix)

    def _look_again(self, warm_until: float) -> None:
        work, due = self._work, warm_until - SPARE_SECONDS
        queue, pings = work.runtime.queue, self._state.pings
        work.store.db.run(
            work.store.warmth.set_timer(work.run.session, queue, warm_until, due, pings)
        )

    def _ping(self, request: Request, ceiling: int, shared: list[str]) -> None:
        work, warmth, ttl = self._work, self._work.store.warmth, request.markers.longest
        answer = calls.call(work, request, "ping", ceiling)
        tokens = answer.completion.tokens
        # A ping that had to write found no cache to keep, and the next would fare no better.
        due = answer.at + retention.ping_interval(ttl) if tokens.read > tokens.written else None
        warm_until, pings = answer.at + TTL_SECONDS[ttl], self._state.pings + 1
        calls.settle(
            work,
            answer.reservation,
            answer.settlement(),
            warmth.mark_warm(dict.fromkeys(shared, TTL_SECONDS[ttl]), answer.at),
            warmth.set_timer(work.run.session, work.runtime.queue, warm_until, due, pings),
        )
