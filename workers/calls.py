"""One paid call: its worst case is reserved before it, and settled after it."""

from __future__ import annotations

import math
import random
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

from msgspec import structs

from warmfront.monitoring.spans import call_span
from warmfront.shared.events import Event
from warmfront.shared.models import MILLION, Model
from warmfront.shared.store.budgets import Reservation
from warmfront.shared.store.connection import Op
from warmfront.shared.usage import CallKind, Tokens, Usage
from warmfront.workers.control import BRIEF_SECONDS
from warmfront.workers.outcomes import Halt, LeaseLost, Pause
from warmfront.workers.providers.base import Completion, ProviderFault, Request
from warmfront.workers.threads import POOL
from warmfront.workers.work import Work

COUNT_MARGIN = 1.02
"""The provider calls its own count an estimate."""
LINGER_SECONDS = 1.0
"""For how long a provider is taken to write on after we hang up."""
FIRST_TOKENS = 8
TELL_AFTER_SECONDS = 0.03
BUSY_STALLS = 6
"""A model that thinks unseen sends only pings, so those are borne this much longer than silence."""


class Abandoned(Exception):
    """Ends the thread of a call that nobody waits for any more."""


class Follower:
    """Watches a call from its thread, and lets the run's thread cut it off."""

    def __init__(self, on_began: Callable[[], None] | None, on_text: Callable[[str], None] | None):
        self.prompt: Tokens | None = None
        self.surcharge = 0.0
        self.received_chars = 0
        self.started_at = self.heard_at = time.monotonic()
        self._on_began, self._on_text = on_began, on_text
        self._abort: Callable[[], None] | None = None
        self._abandoned = False

    def most_output(self, request: Request, *, was_cut: bool) -> int:
        """Thinking may be billed and never sent, so time counts as well as what was received."""
        seconds = time.monotonic() - self.started_at + LINGER_SECONDS * was_cut
        unseen = math.ceil(seconds * request.model.top_tokens_per_second)
        return min(request.max_tokens, self.received_chars + unseen + FIRST_TOKENS)

    def received(self, chars: int) -> None:
        self.received_chars += chars
        self.heard_at = time.monotonic()

    def abandon(self) -> None:
        self._abandoned = True
        if self._abort:
            self._abort()

    def opened(self, abort: Callable[[], None]) -> None:
        self._abort = abort
        if self._abandoned:
            raise Abandoned

    def began(self, prompt: Tokens | None, surcharge: float = 0) -> None:
        self.prompt, self.surcharge = prompt, surcharge
        if self._on_began and not self._abandoned:
            self._on_began()

    def text(self, delta: str) -> None:
        if self._abandoned:
            raise Abandoned
        if self._on_text:
            self._on_text(delta)


@dataclass(frozen=True)
class Answer:
    """A whole reply. The caller runs its `settlement`, with its own writes if it has any."""

    work: Work
    reservation: Reservation
    model: Model
    completion: Completion
    at: float
    seconds: float

    @property
    def usd(self) -> float:
        completion = self.completion
        return self.model.usd(completion.tokens) * (1 + completion.surcharge) * completion.billed

    def settlement(self, *, cold: bool = False, **details: Any) -> Op:
        work, model, kind = self.work, self.model, self.reservation.kind
        tokens = self.completion.tokens if self.completion.billed else Tokens()
        factor = 1 + self.completion.surcharge
        usage = Usage(
            calls=1,
            uncached=tokens.uncached,
            cache_read=tokens.read,
            cache_write_5m=tokens.cache_write_5m or 0,
            cache_write_1h=tokens.cache_write_1h or 0,
            output=tokens.output,
            cold_write=tokens.written if cold else 0,
            usd=self.usd,
            usd_without_cache=model.usd_without_cache(tokens) * factor * (kind != "ping"),
        )
        report = work.journal.event(
            "model.request.completed",
            model=model.name,
            kind=kind,
            usage=self.completion.tokens.reported(),
            usd=self.usd,
            seconds=round(self.seconds, 3),
            stop=self.completion.stop,
            **details,
        )
        counted = model.budget_tokens(tokens)
        return work.store.budgets.settle(self.reservation, counted, usage, [report], self.seconds)


def call(
    work: Work,
    request: Request,
    kind: CallKind,
    ceiling: int,
    *,
    on_began: Callable[[], None] | None = None,
    on_text: Callable[[str], None] | None = None,
    can_wait: bool = True,
) -> Answer:
    """One attempt. `ceiling` is no less than the prompt's tokens."""
    provider = work.runtime.providers.of(request.model)
    reservation = _reserve_call(work, request, kind, ceiling, can_wait)
    follower = Follower(on_began, on_text)
    at, started = work.runtime.clock(), time.monotonic()
    try:
        with call_span(work.runtime.settings, work.run, request.model, kind) as span:
            future = POOL.submit(lambda: provider.send(request, follower))
            completion = _wait_for(future, work, reservation, request, follower)
            span.answered(request.model, completion.tokens, completion.stop, completion.billed)
    except BaseException as error:
        follower.abandon()
        fault = error if isinstance(error, ProviderFault) else None
        _settle_failure(work, reservation, request, follower, fault)
        if fault:
            fault.endpoint = reservation.endpoint
        raise
    work.runtime.providers.note_surcharge(request.model, completion.surcharge)
    return Answer(work, reservation, request.model, completion, at, time.monotonic() - started)


def _wait_for(
    future: Future[Completion],
    work: Work,
    reservation: Reservation,
    request: Request,
    follower: Follower,
) -> Completion:
    limit, is_told, pause = (
        work.runtime.settings.stall_seconds * BUSY_STALLS,
        False,
        TELL_AFTER_SECONDS,
    )
    while not future.done():
        left = follower.heard_at + limit - time.monotonic()
        if left <= 0:
            said = f"The stream stayed open, and brought nothing for {limit:g} s."
            raise ProviderFault("transient", said, billed=True)
        work.control.wait([future], left if is_told else min(left, pause))
        pause = min(pause * 1.5, 1)
        if follower.prompt and not (is_told or future.done()):
            most = _worst(request, follower, request.max_tokens)
            work.store.db.run(work.store.budgets.tighten(reservation, *most))
            is_told = True
    return future.result()


def reserve(
    work: Work,
    wanted: Reservation,
    tighter: Callable[[], Reservation | None] = lambda: None,
    *,
    can_wait: bool = True,
) -> Reservation:
    """Waits for others' reservations and for the provider's back-off; halts if spending blocks.

    `tighter` is asked once, for a smaller worst case, before a cap counts as in the way.
    """
    control, give_up = work.control, time.monotonic() + BRIEF_SECONDS
    token, asked = control.lease.token if control.lease else None, False
    control.check()
    while obstacle := work.store.budgets.reserve(wanted, token):
        if obstacle.kind == "lost":
            raise LeaseLost
        if obstacle.kind == "backoff" and not can_wait:
            raise ProviderFault("rate_limit", f"{wanted.model} is being left alone for now.")
        if obstacle.kind == "backoff":
            work.retries.held_back(wanted.model, obstacle.wait_seconds)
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
    control.reservations.add(wanted.id)
    return wanted


def settle(work: Work, reservation: Reservation, *ops: Op) -> None:
    work.store.db.run(*ops)
    work.control.reservations.discard(reservation.id)


def count_tokens(work: Work, request: Request) -> int | None:
    """The provider's free count, where it can be had."""
    if not request.model.counts_tokens:
        return None
    provider = work.runtime.providers.of(request.model)
    try:
        return work.control.call(lambda: provider.count_tokens(request))
    except ProviderFault:
        return None


def _reserve_call(
    work: Work, request: Request, kind: CallKind, ceiling: int, can_wait: bool
) -> Reservation:
    providers = work.runtime.providers

    def worst_case(prompt_tokens: int) -> Reservation:
        model, prompt_tokens = request.model, min(prompt_tokens, request.model.window)
        rates = model.rates(prompt_tokens)
        rate = max(rates.input, rates.write(request.markers.longest) if request.markers else 0)
        factor = (1 + providers.most_surcharge(model)) / MILLION
        usd = (prompt_tokens * rate + request.max_tokens * rates.output) * factor
        return Reservation(
            work.payer,
            work.scopes,
            model.name,
            kind,
            prompt_tokens + request.max_tokens,
            usd,
            work.store.db.new_token(),
            providers.endpoint(model),
            rates.output * factor,
            request.max_tokens,
            model.top_tokens_per_second,
        )

    def counted() -> Reservation | None:
        count = count_tokens(work, request)
        return None if count is None else worst_case(min(ceiling, round(count * COUNT_MARGIN)))

    if ceiling >= request.model.window:  # Too loose to charge a call that is cut off.
        return reserve(work, counted() or worst_case(ceiling), can_wait=can_wait)
    return reserve(work, worst_case(ceiling), counted, can_wait=can_wait)


def _worst(request: Request, follower: Follower, output: int) -> tuple[int, float]:
    """The tokens and dollars of a call whose prompt the provider has counted."""
    assert follower.prompt
    most = structs.replace(follower.prompt, output=output)
    return request.model.budget_tokens(most), request.model.usd(most) * (1 + follower.surcharge)


def _settle_failure(
    work: Work,
    reservation: Reservation,
    request: Request,
    follower: Follower,
    fault: ProviderFault | None,
) -> None:
    """Charges the most that it can have cost, by what was reported, what came, and the time."""
    billed, said = (fault.billed, str(fault)) if fault else (True, "The call was cut off.")
    output = follower.most_output(request, was_cut=fault is None)
    unwritten = request.max_tokens - output
    if not billed:
        tokens, usd = 0, 0.0
    elif follower.prompt:
        tokens, usd = _worst(request, follower, output)
    else:
        tokens = reservation.tokens - unwritten
        usd = reservation.usd - unwritten * reservation.usd_per_output
    usage = Usage(calls=int(billed), usd=usd, usd_without_cache=usd, usd_estimated=usd)
    details = {"model": reservation.model, "kind": reservation.kind, "usd": usd, "error": said}
    reports: Sequence[Event] = [work.journal.event("model.request.failed", **details)]
    settle(work, reservation, work.store.budgets.settle(reservation, tokens, usage, reports))
