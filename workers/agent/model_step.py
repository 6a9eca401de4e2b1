"""One model step: shape the prompt, call the model, commit its reply."""

from __future__ import annotations

import logging
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from msgspec import structs

from warmfront.shared.definitions.policies import Ttl
from warmfront.shared.errors import Failure
from warmfront.shared.records.messages import text_of
from warmfront.shared.records.session_log import Call, Nudged, Rejected, Replied
from warmfront.shared.store import Store
from warmfront.shared.store.connection import Op
from warmfront.workers.agent.cancellation import Halt
from warmfront.workers.agent.journal import Deltas
from warmfront.workers.agent.metered_call import Answer, Meter
from warmfront.workers.agent.requests import send_leniently
from warmfront.workers.agent.savings import savings_of
from warmfront.workers.agent.session import OpenSession
from warmfront.workers.batches.joining import Outgoing
from warmfront.workers.batches.routing import TierRouter
from warmfront.workers.cache.plan import CachePlan, markers_for, plan_cache
from warmfront.workers.cache.policy.breakpoints import Markers
from warmfront.workers.cache.policy.diagnosis import Break, diagnose, fingerprint
from warmfront.workers.cache.policy.lifetimes import UNREAD_WRITES, ping_interval
from warmfront.workers.cache.policy.prefixes import shared_prefixes, usage_key
from warmfront.workers.cache.single_flight import SingleFlight
from warmfront.workers.compaction.rewriting import Compactor, commit_repairs
from warmfront.workers.context.head import Head
from warmfront.workers.context.repairs import (
    without_any_thinking,
    without_excess_media,
    without_loose_ends,
)
from warmfront.workers.providers.base import Api, Request, with_legal_calls
from warmfront.workers.providers.provider import Provider

GO_ON = "[Go on from where you stopped.]"

logger = logging.getLogger("warmfront")


@dataclass(frozen=True)
class _Prompt:
    """A request that is ready to go, with what its reply will be recorded against."""

    request: Request
    ceiling: int
    plan: CachePlan
    shared: dict[str, float]
    metrics: dict[str, float]
    at: float


@dataclass(frozen=True)
class ModelStep:
    session: OpenSession
    store: Store
    meter: Meter
    compactor: Compactor
    single_flight: SingleFlight
    new_deltas: Callable[[], Deltas]
    review: Callable[[Replied], Replied]
    load_head: Callable[[str], Head]
    queue: str
    tiers: TierRouter | None
    """Only a job with a due time has one."""

    def take(self, overflows: int) -> None:
        """`overflows` counts the calls in a row that the provider found too long."""
        now, deltas = self.store.clock(), self.new_deltas()
        if self.tiers and (returned := self.tiers.returned()):
            return self._commit_from_batch(self.tiers, returned, deltas)
        self._repair()
        plan = plan_cache(self.session, self.store, now)
        metrics = self._edit(plan, now, overflows)
        self._tie_loose_ends()
        prompt = self._render(plan, metrics, now)
        send = partial(self._send, prompt, deltas)
        call = Outgoing(prompt.request, prompt.ceiling, plan.warm, metrics)
        sent, answer = self.tiers.route(call, send) if self.tiers else send(call.request)
        self._commit(replace(prompt, request=sent), answer, deltas)

    @property
    def provider(self) -> Provider[Api]:
        return self.meter.providers[self.session.model.provider]

    @property
    def _model_changed(self) -> bool:
        last, model = self.session.view.last_call, self.session.model
        return last is not None and (last.model, last.provider) != (model.name, model.provider)

    @property
    def _reader(self) -> Hashable:
        """All that the provider's count of a prefix depends on."""
        return self.session.model.name, self.session.agent.thinking, self.session.agent.effort

    def _repair(self) -> None:
        session, view = self.session, self.session.view
        if self._model_changed:
            commit_repairs(session, without_any_thinking(view, "model_changed"))
        elif self._server_tools_changed:
            commit_repairs(session, without_any_thinking(view, "prefix_changed"))
        excess = without_excess_media(view, session.agent.context, session.model.media)
        commit_repairs(session, excess)

    @property
    def _server_tools_changed(self) -> bool:
        last, tools = self.session.view.last_call, self.session.server_tools
        before = last.fingerprint.settings.get("server_tools") if last else None
        if last is None or not (tools or before):
            return False
        now = self.meter.request(self.session.view.entries, 0).cache_settings
        return before != now.get("server_tools")

    def _tie_loose_ends(self) -> None:
        """A paused reply can be taken up only by the model, and the tools, that paused it."""
        session, view = self.session, self.session.view
        can_go_on = not (self._model_changed or self._server_tools_changed)
        paused = view.entries[-1]
        commit_repairs(
            session, without_loose_ends(view, session.agent.context, can_go_on=can_go_on)
        )
        if paused.kind == "reply" and not (can_go_on and view.entries[-1].has_native):
            session.journal.commit([Nudged("continue", GO_ON)])

    def _edit(self, plan: CachePlan, now: float, overflows: int) -> dict[str, float]:
        session, ttl = self.session, plan.ttls.own
        rewriter = self.compactor.rewriter(now, warm=plan.warm, ttl=ttl, overflows=overflows)
        rewriter.rewrite_if_due()
        if overflows and not rewriter.edits:
            session.journal.commit([Rejected()])
            why = "nothing more can be cut" if session.agent.context.editing else "editing is off"
            message = f"The prompt is too long for {session.model.name}, and {why}."
            raise Halt(Failure("context", message))
        return rewriter.metrics()

    def _render(self, plan: CachePlan, metrics: dict[str, float], now: float) -> _Prompt:
        session, view, model = self.session, self.session.view, self.session.model
        markers, last = markers_for(session, plan), view.last_call
        previous = last.message_id if last and last.provider == model.provider else None
        request = self.meter.request(
            view.entries,
            session.max_tokens,
            markers=markers,
            previous_message_id=previous or None,
            container=last.container if last and previous and session.server_tools else "",
        )
        caches = bool(markers) if model.markers else session.agent.cache.enabled
        shared = _shared_lifetimes(session, markers) if caches else {}
        ceiling = view.full_ceiling if self._model_changed else view.ceiling
        if last is None:
            ceiling -= max(0, view.head.ceiling - view.head.counted.get(self._reader, ceiling))
        return _Prompt(request, ceiling, plan, shared, metrics, now)

    def _send(self, prompt: _Prompt, deltas: Deltas, request: Request) -> tuple[Request, Answer]:
        session, meter, ceiling, warm = self.session, self.meter, prompt.ceiling, prompt.plan.warm
        began = partial(self.single_flight.announce, prompt.shared, prompt.at)
        send = partial(meter.call, kind="step", ceiling=ceiling, on_began=began, on_text=deltas.add)
        gated = [name for name in prompt.shared if name != session.run.share]
        with self.single_flight.gate(gated if session.agent.cache.warm_up and not warm else ()):
            cached = self.provider.with_caching(send, session, meter, ceiling, warm=warm)
            return send_leniently(cached, self.provider, request)

    def _commit(self, prompt: _Prompt, answer: Answer, deltas: Deltas) -> None:
        session, view, model = self.session, self.session.view, self.session.model
        reply, plan, markers = answer.completion, prompt.plan, prompt.request.markers
        call = self._record_of(answer, prompt.request, plan.ttls.own)
        details = {"refusal": reply.detail} if reply.detail else {}
        reason, load = reply.miss_reason, lambda ref: self.load_head(ref).prefix
        found = diagnose(view, call, model, markers, plan.warm_until, reason, load)
        saved = savings_of(session, answer)
        settlement = answer.settlement(
            cold=not plan.warm, saved=saved, context=prompt.metrics, **details
        )
        records = [settlement, *self._cache_records(call, prompt.shared, found)]
        try:
            replied = self._reviewed(answer, call)
        except BaseException:  # The run was stopped while a hook ran, and the call was still paid.
            self.meter.settle(answer.reservation, *records)
            raise
        session.journal.commit([replied], (), deltas.rest(replied), records)
        self.meter.settled(answer.reservation)
        if found and model.markers and view.unread_writes == UNREAD_WRITES:
            label, part = session.run.label, f"{found.cause}: {found.detail}"
            logger.warning("Cache writes go unread (%s), so they pause: %s", found.cause, label)
            session.journal.report(session.journal.event("cache.unstable", part=part))

    def _commit_from_batch(self, tiers: TierRouter, answer: Answer, deltas: Deltas) -> None:
        """It is paid for already, and has left nothing in the live cache."""
        session, request = self.session, self.meter.request(self.session.view.entries, 1)
        call = self._record_of(answer, request, "5m")
        taken = tiers.taken(savings_of(session, answer))
        replied = self._reviewed(answer, structs.replace(call, cached_tokens=0, message_id=""))
        deltas.add(text_of(replied.blocks))
        session.journal.commit([replied], (), deltas.rest(replied), [taken])

    def _record_of(self, answer: Answer, request: Request, ttl: Ttl) -> Call:
        view, model, reply = self.session.view, answer.model, answer.completion
        first = reply.first_pass
        tokens = structs.replace(first, output=reply.tokens.output) if first else reply.tokens
        if reply.billed and view.last_call is None and tokens.prompt >= view.head.tokens / 2:
            view.head.counted.setdefault(self._reader, tokens.prompt)
        return Call(
            at=answer.at,
            model=model.name,
            provider=model.provider,
            tokens=tokens,
            cached_tokens=tokens.read + tokens.written,
            ttl=ttl,
            fingerprint=fingerprint(
                view, self.session.agent, request.markers, request.cache_settings
            ),
            message_id=reply.message_id,
            cache_seconds=model.lifetime(ttl),
            overhead=request.overhead,
            container=reply.container or request.container,
        )

    def _reviewed(self, answer: Answer, call: Call) -> Replied:
        reply, entries = answer.completion, self.session.view.entries
        blocks = () if reply.stop == "refused" else with_legal_calls(reply.blocks, entries)
        return self.review(Replied(blocks, reply.stop, call, citations=reply.citations))

    def _cache_records(
        self, call: Call, shared: dict[str, float], found: Break | None
    ) -> Iterator[Op]:
        store, session, run = self.store, self.session, self.session.run
        assert session.view.pinned
        used, warm_until = usage_key(session.model, session.view.pinned.base), call.warm_until
        can_renew = call.cached_tokens and session.model.markers
        due = call.at + ping_interval(call.cache_seconds) if can_renew else None
        read, wrote = call.tokens.read > 0, call.tokens.written > 0
        yield store.prefix_cache.mark_warm(shared, call.at)
        yield store.agent_stats.record_call(
            run.agent_name, used, call.at, session.model, read=read, wrote=wrote
        )
        yield store.prefix_cache.set_timer(run.session, self.queue, warm_until, due)
        if found:
            event = session.journal.event("cache.break", **found._asdict())
            yield store.events.publish(run.job, [event], run.session)
            yield store.events.record_break(run.job, event)


def _shared_lifetimes(session: OpenSession, markers: Markers) -> dict[str, float]:
    """The prefixes that this call leaves warm for other sessions, shortest first."""
    prefixes = shared_prefixes(session.view, session.agent, session.model)
    seconds = session.model.lifetime(min(markers.places.values(), default="5m"))
    lifetimes: dict[str, float] = dict.fromkeys(
        [*prefixes, *filter(None, [session.run.share])], seconds
    )
    if prefixes and markers.prefix:
        lifetimes[prefixes[0]] = session.model.lifetime(markers.prefix)
    return lifetimes
