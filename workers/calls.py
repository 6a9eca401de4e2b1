"""One paid call: its worst case is reserved before it, and settled after it."""

from __future__ import annotations

import random
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from msgspec import structs

from warmfront.monitoring.spans import call_span
from warmfront.shared.events import Event
from warmfront.shared.models import Model
from warmfront.shared.store.budgets import Reservation
from warmfront.shared.store.connection import Op
from warmfront.shared.usage import CallKind, Tokens, Usage
from warmfront.workers.control import BRIEF_SECONDS
from warmfront.workers.outcomes import Halt, LeaseLost, Pause
from warmfront.workers.providers.base import Completion, ProviderFault, Request
from warmfront.workers.work import Work

COUNT_MARGIN = 1.02
"""The provider calls its own count an estimate."""


class Abandoned(Exception):
    """Ends the thread of a call that nobody waits for any more."""


class Follower:
    """Watches a call from its thread, and lets the run's thread cut it off."""

    def __init__(self, on_began: Callable[[], None] | None, on_text: Callable[[str], None] | None):
        self.prompt: Tokens | None = None
        self._on_began, self._on_text = on_began, on_text
        self._abort: Callable[[], None] | None = None
        self._abandoned = False

    def abandon(self) -> None:
        self._abandoned = True
        if self._abort:
            self._abort()

    def opened(self, abort: Callable[[], None]) -> None:
        self._abort = abort
        if self._abandoned:
            raise Abandoned

    def began(self, prompt: Tokens | None) -> None:
        self.prompt = prompt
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
        return self.model.usd(self.completion.tokens) if self.completion.billed else 0.0

    def settlement(self, *, cold: bool = False, **details: Any) -> Op:
        work, model, kind = self.work, self.model, self.reservation.kind
        tokens = self.completion.tokens if self.completion.billed else Tokens()
        usage = Usage(
            calls=1,
            uncached=tokens.uncached,
            cache_read=tokens.read,
            cache_write_5m=tokens.cache_write_5m or 0,
            cache_write_1h=tokens.cache_write_1h or 0,
            output=tokens.output,
            cold_write=tokens.written if cold else 0,
            usd=self.usd,
            usd_without_cache=0.0 if kind == "ping" else model.usd_without_cache(tokens),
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
) -> Answer:
    """One attempt. `ceiling` is no less than the prompt's tokens."""
    provider = work.runtime.providers.of(request.model)
    reservation = _reserve_call(work, request, kind, ceiling)
    follower = Follower(on_began, on_text)
    at, started = work.runtime.clock(), time.monotonic()
    try:
        with call_span(work.runtime.settings, work.run, request.model, kind) as span:
            completion = work.control.call(lambda: provider.send(request, follower))
            span.answered(request.model, completion.tokens, completion.stop, completion.billed)
    except BaseException as error:
        follower.abandon()
        billed = error.billed if isinstance(error, ProviderFault) else True
        said = str(error) if isinstance(error, ProviderFault) else "The call was cut off."
        _settle_failure(work, reservation, request, follower.prompt, billed, said)
        raise
    return Answer(work, reservation, request.model, completion, at, time.monotonic() - started)


def reserve(
    work: Work, wanted: Reservation, tighter: Callable[[], Reservation | None] = lambda: None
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
        if obstacle.kind == "backoff":
            control.sleep("provider", obstacle.wait_seconds * random.uniform(1, 1.25))
        elif not asked:
            wanted, asked = tighter() or wanted, True
        elif obstacle.failure:
            raise Halt(obstacle.failure)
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


def _reserve_call(work: Work, request: Request, kind: CallKind, ceiling: int) -> Reservation:
    def worst_case(prompt_tokens: int) -> Reservation:
        model, prompt_tokens = request.model, min(prompt_tokens, request.model.window)
        rates = model.rates(prompt_tokens)
        rate = max(rates.input, rates.write(request.markers.longest) if request.markers else 0)
        usd = (prompt_tokens * rate + request.max_tokens * rates.output) / 1e6
        tokens = prompt_tokens + request.max_tokens
        return Reservation(work.payer, work.scopes, model.name, kind, tokens, usd)

    def counted() -> Reservation | None:
        count = count_tokens(work, request)
        return None if count is None else worst_case(min(ceiling, round(count * COUNT_MARGIN)))

    if ceiling >= request.model.window:  # Too loose to charge a call that is cut off.
        return reserve(work, counted() or worst_case(ceiling))
    return reserve(work, worst_case(ceiling), counted)


def _settle_failure(
    work: Work,
    reservation: Reservation,
    request: Request,
    prompt: Tokens | None,
    billed: bool,
    said: str,
) -> None:
    """What the provider did not report is charged as it was reserved."""
    tokens, usd = (reservation.tokens, reservation.usd) if billed else (0, 0.0)
    if billed and prompt:
        most = structs.replace(prompt, output=request.max_tokens)
        tokens, usd = request.model.budget_tokens(most), request.model.usd(most)
    usage = Usage(calls=int(billed), usd=usd, usd_without_cache=usd, usd_estimated=usd)
    details = {"model": reservation.model, "kind": reservation.kind, "usd": usd, "error": said}
    reports: Sequence[Event] = [work.journal.event("model.request.failed", **details)]
    settle(work, reservation, work.store.budgets.settle(reservation, tokens, usage, reports))
