"""Makes a cache once for all who want it, and extends it. Both are paid for in advance."""

from __future__ import annotations

import time
import uuid
from dataclasses import replace
from typing import TYPE_CHECKING

from warmfront.shared.records.events import Event
from warmfront.shared.records.usage import Tokens, Usage
from warmfront.shared.store import Store
from warmfront.shared.store.budgets import Reservation
from warmfront.shared.store.connection import Op
from warmfront.shared.store.explicit_caches import CacheRecord, ExplicitCaches
from warmfront.workers.agent.cancellation import Halt, LeaseLost
from warmfront.workers.agent.metered_call import COUNT_MARGIN, Meter
from warmfront.workers.agent.session import OpenSession
from warmfront.workers.cache.single_flight import FOLLOW_SECONDS, LOOK_AGAIN_SECONDS
from warmfront.workers.providers.base import ProviderFault, Request
from warmfront.workers.providers.gemini.caches.choice import Wanted
from warmfront.workers.providers.gemini.caches.cost import LIFETIME_SECONDS, storage_usd_per_second

if TYPE_CHECKING:
    from warmfront.workers.providers.gemini.api import Gemini

EXTEND_AFTER_SECONDS = 60
PAUSE_SECONDS = {"invalid": 300.0, "credentials": 300.0}
BRIEF_PAUSE_SECONDS = 15.0


class Lifecycle:
    def __init__(
        self,
        session: OpenSession,
        meter: Meter,
        store: Store,
        api: Gemini,
        caches: ExplicitCaches,
        head: str,
    ) -> None:
        self._session, self._caches, self._head = session, caches, head
        self._meter, self._control, self._store, self._gemini = meter, meter.control, store, api

    def obtain(self, wanted: Wanted, request: Request, ceiling: int) -> CacheRecord | None:
        """Returns `None` if the call has to go without."""
        lease = self._control.lease
        assert lease
        label, give_up = f"warmfront-{uuid.uuid4().hex}", time.monotonic() + FOLLOW_SECONDS
        record = wanted.record
        while not (record and record.name):
            if record:
                if time.monotonic() > give_up or self._control.is_draining():
                    return None
                self._store.workers.wait_for_signal(record.label, LOOK_AGAIN_SECONDS)
                self._control.check()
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
        self._store.commit(*ops)

    def _create(self, claim: CacheRecord, request: Request, ceiling: int) -> CacheRecord | None:
        session, caches = self._session, self._caches
        try:
            payment = self._reserve_creation(request, ceiling)
        except Exception as error:
            self._store.commit(caches.forget(claim))
            if isinstance(error, Halt) and error.failure.kind == "budget":
                return None
            raise
        at, started = self._store.clock(), time.monotonic()
        try:
            made = self._control.call(
                lambda: self._gemini.create_cache(request, claim.label, LIFETIME_SECONDS)
            )
        except BaseException as error:
            self._fail(claim, payment, error, min(ceiling, session.view.tokens))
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
        session, model = self._session, self._session.model

        def worst_case(prompt: int) -> Reservation:
            usd = self._usd(prompt) + model.usd(Tokens(uncached=prompt, output=request.max_tokens))
            return self._meter.reservation(
                session.model, "cache", 2 * prompt + request.max_tokens, usd
            )

        def counted() -> Reservation | None:
            count = self._meter.count_tokens(request)
            return None if count is None else worst_case(round(count * COUNT_MARGIN))

        return self._meter.reserve(worst_case(min(ceiling, model.window)), counted)

    def _fail(
        self, claim: CacheRecord, payment: Reservation, error: BaseException, tokens: int
    ) -> None:
        """With no answer, the cache may exist all the same."""
        fault = error if isinstance(error, ProviderFault) else None
        billed = fault is None or fault.billed
        usd = self._usd(tokens) if billed else 0.0
        usage = Usage(calls=int(billed), usd=usd, usd_estimated=usd)
        failed = self._event("model.request.failed", usd, error=str(fault or "It was cut off."))
        self._meter.settle(
            payment,
            self._store.budgets.settle(payment, tokens * billed, usage, [failed]),
            *([self._pause(fault)] if fault else []),
            self._caches.forget(claim, stray=billed),
        )

    def _extend(self, record: CacheRecord) -> None:
        """Use does not renew a cache. If this cannot be done now, the next call tries again."""
        session, store, at = self._session, self._store, self._store.clock()
        seconds = at + LIFETIME_SECONDS - record.expires
        chore = f"extend:{record.label}:{record.expires}"
        if seconds < EXTEND_AFTER_SECONDS or not store.workers.claim_chore(chore, 30):
            return
        usd = seconds * storage_usd_per_second(session.model, record.tokens)
        payment, lease = (
            self._meter.reservation(session.model, "cache", 0, usd),
            self._control.lease,
        )
        if store.budgets.reserve(payment, lease.token if lease else None):
            return
        self._control.reservations.add(payment.id)
        try:
            self._control.call(lambda: self._gemini.extend_cache(record.name, LIFETIME_SECONDS))
        except ProviderFault:
            return self._meter.settle(payment, store.budgets.settle(payment))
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
        rate = storage_usd_per_second(self._session.model, record.tokens)
        self._meter.settle(
            payment,
            self._caches.record(record, payment.id, since, rate),
            self._store.budgets.settle(payment, tokens, usage, [report]),
        )

    def _usd(self, tokens: int) -> float:
        """Creation, and storage for one lifetime."""
        model = self._session.model
        storage = storage_usd_per_second(model, tokens) * LIFETIME_SECONDS
        return model.usd(Tokens(uncached=tokens)) + storage

    def _pause(self, fault: ProviderFault) -> Op:
        return self._caches.pause(self._head, PAUSE_SECONDS.get(fault.kind, BRIEF_PAUSE_SECONDS))

    def _event(self, name: str, usd: float, **details: object) -> Event:
        model = self._session.model.name
        return self._session.journal.event(name, model=model, kind="cache", usd=usd, **details)
