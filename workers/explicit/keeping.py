"""Makes a cache once for all who want it, and extends it. Both are paid for in advance."""

from __future__ import annotations

import time
import uuid
from dataclasses import replace

from warmfront.shared.events import Event
from warmfront.shared.store.budgets import Reservation
from warmfront.shared.store.connection import Op
from warmfront.shared.store.explicit import CacheRecord, ExplicitCaches
from warmfront.shared.usage import Tokens, Usage
from warmfront.workers import calls
from warmfront.workers.cache.explicit_cost import LIFETIME_SECONDS, storage_usd_per_second
from warmfront.workers.explicit.choice import Wanted
from warmfront.workers.outcomes import Halt, LeaseLost
from warmfront.workers.providers.base import ProviderFault, Request
from warmfront.workers.warmup import FOLLOW_SECONDS, LOOK_AGAIN_SECONDS
from warmfront.workers.work import Work

EXTEND_AFTER_SECONDS = 60
PAUSE_SECONDS = {"invalid": 300.0, "credentials": 300.0}
BRIEF_PAUSE_SECONDS = 15.0


class Keeping:
    def __init__(self, work: Work, caches: ExplicitCaches, head: str) -> None:
        self._work, self._caches, self._head = work, caches, head
        self._gemini = work.runtime.providers.gemini

    def obtain(self, wanted: Wanted, request: Request, ceiling: int) -> CacheRecord | None:
        """Nothing, if the call has to go without."""
        work, lease = self._work, self._work.control.lease
        assert lease
        label, give_up = f"warmfront-{uuid.uuid4().hex}", time.monotonic() + FOLLOW_SECONDS
        record = wanted.record
        while not (record and record.name):
            if record:
                if time.monotonic() > give_up or work.runtime.draining.is_set():
                    return None
                work.store.workers.wait_for_signal(record.label, LOOK_AGAIN_SECONDS)
                work.control.check()
                if self._caches.is_paused(self._head):
                    return None
            record = self._caches.claim(wanted.id, label, wanted.place, wanted.keep, lease)
            if record is None:
                raise LeaseLost
            if record.label == label:
                return self._create(record, replace(request, cached_until=wanted.place), ceiling)
        self._extend(record)
        return record

    def discard(self, record: CacheRecord, fault: ProviderFault) -> None:
        """The provider would not use it."""
        gone = fault.kind == "cache_gone"
        ops = [self._caches.forget(record, stray=not gone)]
        ops.append(self._caches.refund(record.label) if gone else self._pause(fault))
        self._work.store.db.run(*ops)

    def _create(self, claim: CacheRecord, request: Request, ceiling: int) -> CacheRecord | None:
        work, caches = self._work, self._caches
        try:
            payment = self._reserve_creation(request, ceiling)
        except Exception as error:
            work.store.db.run(caches.forget(claim))
            if isinstance(error, Halt) and error.failure.kind == "budget":
                return None
            raise
        at, started = work.runtime.clock(), time.monotonic()
        try:
            made = work.control.call(
                lambda: self._gemini.create_cache(request, claim.label, LIFETIME_SECONDS)
            )
        except BaseException as error:
            self._fail(claim, payment, error, min(ceiling, work.view.tokens))
            if isinstance(error, ProviderFault):
                return None
            raise
        record = claim._replace(name=made.name, tokens=made.tokens, expires=at + LIFETIME_SECONDS)
        usd, written = self._usd(made.tokens), Tokens(cache_write_5m=made.tokens)
        usage = Usage(calls=1, cache_write_5m=made.tokens, usd=usd)
        seconds = round(time.monotonic() - started, 3)
        done = self._event(
            "model.request.completed", usd, usage=written.reported(), seconds=seconds
        )
        self._pay(record, payment, at, made.tokens, usage, done)
        return record

    def _reserve_creation(self, request: Request, ceiling: int) -> Reservation:
        """With the call that follows, so that a cache never spends what that call would need."""
        work, model = self._work, self._work.model

        def worst_case(prompt: int) -> Reservation:
            usd = self._usd(prompt) + model.usd(Tokens(uncached=prompt, output=request.max_tokens))
            return self._reservation(2 * prompt + request.max_tokens, usd)

        def counted() -> Reservation | None:
            count = calls.count_tokens(work, request)
            return None if count is None else worst_case(round(count * calls.COUNT_MARGIN))

        return calls.reserve(work, worst_case(min(ceiling, model.window)), counted)

    def _fail(
        self, claim: CacheRecord, payment: Reservation, error: BaseException, tokens: int
    ) -> None:
        """With no answer, the cache may exist all the same."""
        fault = error if isinstance(error, ProviderFault) else None
        billed = fault is None or fault.billed
        usd = self._usd(tokens) if billed else 0.0
        usage = Usage(calls=int(billed), usd=usd, usd_estimated=usd)
        failed = self._event("model.request.failed", usd, error=str(fault or "It was cut off."))
        calls.settle(
            self._work,
            payment,
            self._work.store.budgets.settle(payment, tokens * billed, usage, [failed]),
            *([self._pause(fault)] if fault else []),
            self._caches.forget(claim, stray=billed),
        )

    def _extend(self, record: CacheRecord) -> None:
        """Use does not renew a cache. If this cannot be done now, the next call tries again."""
        work, store, at = self._work, self._work.store, self._work.runtime.clock()
        seconds = at + LIFETIME_SECONDS - record.expires
        chore = f"extend:{record.label}:{record.expires}"
        if seconds < EXTEND_AFTER_SECONDS or not store.workers.take_turn(chore, 30):
            return
        usd = seconds * storage_usd_per_second(work.model, record.tokens)
        payment, lease = self._reservation(0, usd), work.control.lease
        if store.budgets.reserve(payment, lease.token if lease else None):
            return
        work.control.reservations.add(payment.id)
        try:
            work.control.call(lambda: self._gemini.extend_cache(record.name, LIFETIME_SECONDS))
        except ProviderFault:
            return calls.settle(work, payment, store.budgets.settle(payment))
        extended = record._replace(expires=at + LIFETIME_SECONDS)
        report = self._event("cache.extended", usd, seconds=round(seconds))
        self._pay(extended, payment, record.expires, 0, Usage(usd=usd), report)

    def _pay(
        self,
        record: CacheRecord,
        payment: Reservation,
        since: float,
        tokens: int,
        usage: Usage,
        report: Event,
    ) -> None:
        rate = storage_usd_per_second(self._work.model, record.tokens)
        calls.settle(
            self._work,
            payment,
            self._caches.record(record, payment.id, since, rate),
            self._work.store.budgets.settle(payment, tokens, usage, [report]),
        )

    def _usd(self, tokens: int) -> float:
        """Creation, and storage for one lifetime."""
        model = self._work.model
        storage = storage_usd_per_second(model, tokens) * LIFETIME_SECONDS
        return model.usd(Tokens(uncached=tokens)) + storage

    def _reservation(self, tokens: int, usd: float) -> Reservation:
        work = self._work
        name, endpoint = work.store.db.new_token(), work.runtime.providers.endpoint(work.model)
        model = work.model.name
        return Reservation(work.payer, work.scopes, model, "cache", tokens, usd, name, endpoint)

    def _pause(self, fault: ProviderFault) -> Op:
        return self._caches.pause(self._head, PAUSE_SECONDS.get(fault.kind, BRIEF_PAUSE_SECONDS))

    def _event(self, name: str, usd: float, **details: object) -> Event:
        model = self._work.model.name
        return self._work.journal.event(name, model=model, kind="cache", usd=usd, **details)
