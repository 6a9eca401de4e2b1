"""One paid call: its worst case is reserved before it, and settled after it."""

from __future__ import annotations

import math
import random
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from typing import Any, Protocol

from warmfront.monitoring.spans import call_span
from warmfront.shared.catalogue.models import MILLION, Model, ServiceTier
from warmfront.shared.definitions.budget import Scope
from warmfront.shared.records.events import Event
from warmfront.shared.records.usage import CallKind, Tokens, Usage
from warmfront.shared.redaction import without
from warmfront.shared.settings import Settings
from warmfront.shared.store import Store
from warmfront.shared.store.budgets import Budgets, Reservation
from warmfront.shared.store.connection import Op
from warmfront.shared.store.ledger import Payer
from warmfront.shared.store.pace import Demand
from warmfront.workers.agent.call_monitor import CallMonitor, OnText
from warmfront.workers.agent.cancellation import BRIEF_SECONDS, Control, Halt, LeaseLost, Pause
from warmfront.workers.agent.pacing import PacedCall
from warmfront.workers.agent.requests import request_of
from warmfront.workers.agent.retries import Retries
from warmfront.workers.agent.server_costs import (
    cannot_be_kept,
    most_of_call,
    stated_caps,
    usd_of_most,
    with_server_tools_named,
)
from warmfront.workers.agent.session import OpenSession
from warmfront.workers.context.entries import Entry
from warmfront.workers.providers.base import (
    FLEX_SECONDS,
    Api,
    Completion,
    ProviderFault,
    Request,
)
from warmfront.workers.providers.provider import Provider
from warmfront.workers.providers.rate_limits import SlowStart
from warmfront.workers.runtime.threads import POOL

COUNT_MARGIN = 1.02
"""The provider calls its own count an estimate."""
TELL_AFTER_SECONDS = 0.03
BUSY_STALLS = 6
"""A model that thinks unseen sends only pings, so those are borne this much longer than silence."""


class Reporter(Protocol):
    """A journal or, for a call that is settled while its run is parked, what stands in for one."""

    def event(self, kind: str, /, **data: Any) -> Event: ...


@dataclass(frozen=True)
class Answer:
    """A whole reply. The caller runs its `settlement`, with its own writes if it has any."""

    journal: Reporter
    budgets: Budgets
    reservation: Reservation
    model: Model
    completion: Completion
    at: float
    seconds: float
    pace: Op | None = None

    @property
    def usd(self) -> float:
        return self.usd_at(self.completion.tier)

    def usd_at(self, tier: ServiceTier) -> float:
        reply = self.completion
        return self.model.at(tier).bill(reply.tokens, reply.surcharge) * reply.billed

    def settlement(self, *, cold: bool = False, saved: Usage | None = None, **details: Any) -> Op:
        model, kind, tier = self.model, self.reservation.kind, self.completion.tier
        tokens = self.completion.tokens if self.completion.billed else Tokens()
        factor, fees = 1 + self.completion.surcharge, model.fees(tokens)
        usage = Usage(
            calls=1,
            uncached=tokens.uncached,
            cache_read=tokens.read,
            cache_write_5m=tokens.cache_write_5m or 0,
            cache_write_1h=tokens.cache_write_1h or 0,
            output=tokens.output,
            cold_write=tokens.written if cold else 0,
            usd=self.usd,
            usd_without_cache=(model.usd_without_cache(tokens) * factor + fees) * (kind != "ping"),
            searches=tokens.searches or 0,
            usd_fees=fees,
        )
        usage += saved or Usage()
        report = self.journal.event(
            "model.request.completed",
            model=model.name,
            kind=kind,
            usage=self.completion.tokens.reported(),
            usd=self.usd,
            seconds=round(self.seconds, 3),
            stop=self.completion.stop,
            tier="live" if tier == "standard" else tier,
            **details,
        )
        counted = model.budget_tokens(tokens)
        return self.budgets.settle(
            self.reservation, counted, usage, [report], self.seconds, self.pace, tier
        )


@dataclass(frozen=True)
class Meter:
    """Makes a session's paid calls, each within its budgets."""

    session: OpenSession
    payer: Payer
    scopes: Sequence[Scope]
    store: Store
    providers: Mapping[str, Provider[Api]]
    settings: Settings
    control: Control
    retries: Retries
    slow_starts: Mapping[str, SlowStart]

    def request(self, entries: Sequence[Entry], max_tokens: int, **fields: Any) -> Request:
        """On the session's prefix, with the settings that its cache depends on."""
        load = self.store.blobs.get
        return request_of(
            self.session, self.providers, entries, max_tokens, load_blob=load, **fields
        )

    def reservation(self, model: Model, kind: CallKind, tokens: int, usd: float) -> Reservation:
        name, endpoint = self.store.new_token(), self.providers[model.provider].endpoint(model)
        return Reservation(self.payer, self.scopes, model.name, kind, tokens, usd, name, endpoint)

    def call(
        self,
        request: Request,
        kind: CallKind,
        ceiling: int,
        *,
        on_began: Callable[[], None] | None = None,
        on_text: OnText | None = None,
        can_wait: bool = True,
    ) -> Answer:
        """One attempt. `ceiling` is no less than the prompt's tokens."""
        model, parks = request.model, can_wait and self.control.lease is not None
        stated = self.settings.rate_limits.get(model.name)
        demand = Demand(
            ceiling + request.overhead, request.max_tokens, stated.by_unit if stated else {}, parks
        )
        endpoint = self.providers[model.provider].endpoint(model)
        paced = PacedCall(model, endpoint, demand, self.slow_starts[endpoint])
        with paced.under_way(is_urgent=self.session.run.is_chat):
            reservation = self._reserve_call(request, kind, paced, can_wait)
            monitor = CallMonitor(on_began, on_text, paced.opened)
            if request.server_tools:
                # If it is cut off, it is charged for the tools that it used, not for all it could.
                monitor.prompt = Tokens(min(demand.ceiling, model.window))
            return self._send(request, reservation, monitor, paced)

    def _send(
        self, request: Request, reservation: Reservation, monitor: CallMonitor, paced: PacedCall
    ) -> Answer:
        provider, kind = self.providers[request.model.provider], reservation.kind

        def send() -> Completion:
            api = provider.api  # The first use loads the SDK.
            paced.sent()
            return api.send(request, monitor)

        at, started = self.store.clock(), time.monotonic()
        try:
            with call_span(self.settings, self.session.run, request.model, kind) as span:
                future = POOL.submit(send)
                completion = self._wait_for(future, reservation, request, monitor, paced)
                span.answered(request.model, completion.tokens, completion.stop, completion.billed)
        except BaseException as error:
            monitor.abandon()
            fault = error if isinstance(error, ProviderFault) else None
            if fault and request.headers:  # A gateway may quote what it refused.
                secrets = map(provider.environment.__getitem__, request.settings.variables)
                fault.args = (without(map(str.strip, secrets), str(fault)),)
            self._settle_failure(reservation, request, monitor, fault)
            if fault:
                fault.endpoint = reservation.endpoint
            raise
        provider.surcharges[request.model.name] = completion.surcharge
        return Answer(
            self.session.journal,
            self.store.budgets,
            reservation,
            request.model,
            completion,
            at,
            time.monotonic() - started,
            paced.report(completion.tokens),
        )

    def _wait_for(
        self,
        future: Future[Completion],
        reservation: Reservation,
        request: Request,
        monitor: CallMonitor,
        paced: PacedCall,
    ) -> Completion:
        limit = self.settings.stall_seconds * BUSY_STALLS + FLEX_SECONDS * (request.tier == "flex")
        told: int | None = None
        pause = TELL_AFTER_SECONDS
        while not future.done():
            left = monitor.heard_at + limit - time.monotonic()
            if left <= 0:
                said = f"The stream stayed open, and brought nothing for {limit:g} s."
                raise ProviderFault("transient", said, billed=True)
            is_final = told is not None and not request.server_tools
            self.control.wait([future], left if is_final else min(left, pause))
            pause = min(pause * 1.5, 1)
            seen = monitor.server_calls + monitor.server_results
            if monitor.prompt and not (told == seen or future.done()):
                # If this worker dies, a server tool may have been called since it last looked.
                unseen = bool(request.server_tools)
                most = monitor.most_cost(request, request.max_tokens, unseen_calls=unseen)
                report = [] if request.server_tools else [paced.report()]
                self.store.commit(self.store.budgets.tighten(reservation, *most), *report)
                told = seen
        return future.result()

    def reserve(
        self,
        wanted: Reservation,
        tighter: Callable[[], Reservation | None] = lambda: None,
        *,
        can_wait: bool = True,
    ) -> Reservation:
        """Waits for others' reservations and for the provider's back-off; halts if spending blocks.

        `tighter` is asked once, for a smaller worst case, before a cap counts as in the way.
        """
        control, give_up = self.control, time.monotonic() + BRIEF_SECONDS
        token, asked = control.lease.token if control.lease else None, False
        control.check()
        while obstacle := self.store.budgets.reserve(wanted, token):
            if obstacle.kind == "lost":
                raise LeaseLost
            if obstacle.kind == "backoff" and not can_wait:
                raise ProviderFault("rate_limit", f"{wanted.model} is being left alone for now.")
            if obstacle.kind == "yield":
                raise Pause("priority", 0)
            if obstacle.kind == "line":
                raise self.retries.join_line(wanted.model, obstacle.wait_seconds)
            demand = wanted.demand and replace(wanted.demand, has_turn=obstacle.kind != "backoff")
            if obstacle.kind == "near":
                control.wait((), obstacle.wait_seconds)
            elif obstacle.kind == "backoff":
                self.retries.held_back(wanted.model, obstacle.wait_seconds)
            elif not asked:
                wanted, asked = tighter() or wanted, True
            elif obstacle.failure:
                raise Halt(obstacle.failure)
            elif obstacle.wait_seconds:
                raise Pause("budget", min(obstacle.wait_seconds, control.seconds_left or math.inf))
            elif time.monotonic() < give_up:
                control.sleep("budget", random.uniform(0.02, 0.2))
            else:
                raise Pause("budget", random.uniform(0.5, 2))
            wanted = replace(wanted, demand=demand)
        control.reservations.add(wanted.id)
        return wanted

    def settle(self, reservation: Reservation, *ops: Op) -> None:
        self.store.commit(*ops)
        self.settled(reservation)

    def settled(self, reservation: Reservation) -> None:
        self.control.reservations.discard(reservation.id)

    def count_tokens(self, request: Request) -> int | None:
        """The provider's free count, where it can be had."""
        if not request.model.counts_tokens:
            return None
        provider = self.providers[request.model.provider]
        try:
            return self.control.call(lambda: provider.api.count_tokens(request))
        except ProviderFault:
            return None

    def counted_ceiling(self, request: Request, ceiling: int) -> int | None:
        if (count := self.count_tokens(request)) is None:
            return None
        return min(ceiling, round(count * COUNT_MARGIN) + request.overhead)

    def worst_case(self, request: Request, kind: CallKind, prompt_tokens: int) -> Reservation:
        provider = self.providers[request.model.provider]
        model, prompt_tokens = request.model, min(prompt_tokens, request.model.window)
        rates = model.rates(prompt_tokens)
        rate = max(rates.input, rates.write(request.markers.longest) if request.markers else 0)
        # An extra field, such as a region, may cost more than other agents' calls have shown.
        learned = None if request.settings.extra_body else provider.surcharges.get(model.name)
        surcharge = provider.unknown_surcharge if learned is None else learned
        factor = (1 + surcharge) / MILLION
        usd = (prompt_tokens * rate + request.max_tokens * rates.output) * factor
        tokens = prompt_tokens + request.max_tokens
        if most := self._most_with_server_tools(request, prompt_tokens):
            usd = usd_of_most(request, most, surcharge)
            if any(cap.startswith("tokens") for _, cap in self._stated_caps):
                tokens = most.prompt + most.output
        return replace(
            self.reservation(model, kind, tokens, usd),
            usd_per_output=rates.output * factor,
            output=request.max_tokens,
            top_rate=model.top_tokens_per_second,
        )

    def _reserve_call(
        self, request: Request, kind: CallKind, paced: PacedCall, can_wait: bool
    ) -> Reservation:
        ceiling = paced.demand.ceiling

        def worst_case(prompt_tokens: int) -> Reservation:
            return replace(self.worst_case(request, kind, prompt_tokens), demand=paced.demand)

        def counted() -> Reservation | None:
            paced.step_out()  # It may wait for its budget, and must not hold others up.
            tighter = self.counted_ceiling(request, ceiling)
            return None if tighter is None else worst_case(tighter)

        try:
            if ceiling >= request.model.window:  # Too loose to charge a call that is cut off.
                return self.reserve(counted() or worst_case(ceiling), can_wait=can_wait)
            return self.reserve(worst_case(ceiling), counted, can_wait=can_wait)
        except Halt as halt:
            if not (request.server_tools and "used" in halt.failure.details):
                raise
            raise Halt(with_server_tools_named(halt.failure, request)) from None

    @property
    def _stated_caps(self) -> list[tuple[Scope, str]]:
        return stated_caps(self.scopes, self.session.agent)

    def can_bound(self, model: Model) -> bool:
        """Whether the caps can be kept on it, with the agent's server tools."""
        return bool(model.server_passes or not (self.session.server_tools and self._stated_caps))

    def _most_with_server_tools(self, request: Request, prompt_tokens: int) -> Tokens | None:
        if not (request.server_tools and request.max_tokens):
            return None
        if not self.can_bound(request.model):
            raise Halt(cannot_be_kept(*self._stated_caps[0], request))
        return most_of_call(request, prompt_tokens)

    def _settle_failure(
        self,
        reservation: Reservation,
        request: Request,
        monitor: CallMonitor,
        fault: ProviderFault | None,
    ) -> None:
        """Charges the most that it can have cost, by what was reported, what came, and the time."""
        billed, said = (fault.billed, str(fault)) if fault else (True, "The call was cut off.")
        output = monitor.most_output(request, was_cut=fault is None)
        unwritten = request.max_tokens - output
        if not billed:
            tokens, usd = 0, 0.0
        elif monitor.prompt:
            tokens, usd = monitor.most_cost(request, output)
        else:
            tokens = reservation.tokens - unwritten
            usd = reservation.usd - unwritten * reservation.usd_per_output
        usage = Usage(calls=int(billed), usd=usd, usd_without_cache=usd, usd_estimated=usd)
        details = {"model": reservation.model, "kind": reservation.kind, "usd": usd, "error": said}
        reports: Sequence[Event] = [self.session.journal.event("model.request.failed", **details)]
        self.settle(reservation, self.store.budgets.settle(reservation, tokens, usage, reports))
