"""One look at a batch that is due: send it, find it again, cancel it, collect it or delete it."""

from __future__ import annotations

import contextlib
import logging
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from warmfront.shared.catalogue import DAY_SECONDS, Catalogue
from warmfront.shared.records.events import Event
from warmfront.shared.store import Store
from warmfront.shared.store.batches import Batch
from warmfront.workers.batches.collection import Collection
from warmfront.workers.batches.intervals import Intervals
from warmfront.workers.providers.base import Api, ProviderFault
from warmfront.workers.providers.batches import BatchApi, BatchNotFound, BatchStatus, Candidate
from warmfront.workers.providers.provider import Provider

REFUSED_SECONDS = 3600
"""After a provider has refused a batch, its model's calls go live for so long."""
RETRIES = 3
"""Of a creation that left no batch, a batch that is not found, and results that lack replies."""
FORGOTTEN_SECONDS = 45 * DAY_SECONDS
"""No provider keeps results for longer."""

logger = logging.getLogger("warmfront")


@dataclass
class Visit:
    """Each step is stored before the next, so any worker can go on from where one was killed."""

    batch: Batch
    store: Store
    provider: Provider[Api]
    catalogue: Catalogue
    worker: str
    intervals: Intervals

    @cached_property
    def _api(self) -> BatchApi:
        return self.provider.batches

    @property
    def _age(self) -> float:
        return self.store.clock() - self.batch.submitted_at

    @property
    def _is_late(self) -> bool:
        return self.store.clock() >= self.batch.live_at

    @property
    def _is_our_account(self) -> bool:
        return self.provider.account == self.batch.spec.account

    @property
    def _label(self) -> str:
        return f"warmfront-{self.batch.id}"

    def make(self) -> float:
        """Returns the seconds until the next."""
        stages = {"sealed": self._send, "creating": self._find, "collected": self._delete}
        try:
            stages.get(self.batch.state, self._poll)()
        except (ProviderFault, BatchNotFound) as trouble:
            self._bear(trouble)
        if self.batch.state == "collected":
            return self.intervals.kept
        is_refused, until_late = (
            self.batch.state == "sealed",
            self.batch.live_at - self.store.clock(),
        )
        seconds = self.intervals.held if is_refused else self.intervals.after(self._age)
        return min(seconds, until_late) if until_late > 0 else seconds

    def _bear(self, trouble: Exception) -> None:
        """It waits, since sending the calls again might pay for them twice."""
        batch, is_lost = self.batch, isinstance(trouble, BatchNotFound)
        if is_lost and batch.faults < RETRIES and batch.state != "collected":
            return self._update(faults=batch.faults + 1)
        # Another workspace's key does not find it either, and the right one may come back.
        if (is_lost and (self._is_our_account or self._is_late)) or self._age > FORGOTTEN_SECONDS:
            collection = Collection(batch, self.store)
            fault = ProviderFault("transient", "The provider no longer has the batch.")
            collection.hand_back(collection.calls, fault, billed_share=1)
            self._end(collection, forget=True)
        else:
            logger.warning("Batch %s is left for later: %s", batch.provider_id or batch.id, trouble)

    def _send(self) -> None:
        batch, collection = self.batch, Collection(self.batch, self.store)
        if batch.is_unwanted:
            self._drop_stopped_jobs(collection)
        if self._is_late or not (collection.calls and self._is_our_account):
            collection.hand_back(collection.calls)
            return self._end(collection, forget=True)
        try:
            api, model = self._api, self.catalogue[batch.spec.model]
            lines = self.store.batches.lines(batch.id, collection.calls)
            self._update(state="creating", submitted_at=self.store.clock(), size=len(lines))
            provider_id = api.create(self._label, model, lines)
        except (ProviderFault, BatchNotFound) as trouble:
            return self._not_created(trouble, collection)
        if not self._created(provider_id):
            logger.warning("Batch %s was sent twice. The second is cancelled.", batch.id)
            with contextlib.suppress(BatchNotFound):
                api.cancel(provider_id)

    def _drop_stopped_jobs(self, collection: Collection) -> None:
        jobs = {call.job for call in collection.calls.values()}
        running = {job.id for job in self.store.jobs.records([*jobs]) if job.ended_at is None}
        collection.hand_back(id for id, c in collection.calls.items() if c.job not in running)
        self.store.batches.leave(self.batch.id, self.worker, [*running])

    def _not_created(self, trouble: Exception, collection: Collection) -> None:
        fault = trouble if isinstance(trouble, ProviderFault) else None
        logger.warning("Batch %s was not accepted: %s", self.batch.id, trouble)
        if fault and fault.kind == "rate_limit":
            self._update(state="sealed")
        elif not (fault and (fault.passes or fault.billed)):  # Those may have created it.
            until = self.store.clock() + REFUSED_SECONDS
            self.store.tier_stats.refuse_batches(self.batch.spec.endpoint, until)
            collection.hand_back(collection.calls)
            self._end(collection, forget=True, error=str(trouble))

    def _created(self, provider_id: str) -> bool:
        self.batch = batch = replace(self.batch, state="running", provider_id=provider_id, faults=0)
        event = self._event("batch.submitted", requests=batch.size, live_at=batch.live_at)
        return self.store.batches.created(batch.id, provider_id, event)

    def _find(self) -> None:
        """Its creation gave no answer. It is sent again only once it is known not to exist."""
        batch, others = self.batch, self.store.batches.known_provider_ids()
        found = self._api.find(self._label, batch.size, batch.submitted_at)
        verdicts = {one.id: self._is_this(one) for one in found if one.id not in others}
        if ours := next((id for id, verdict in verdicts.items() if verdict), None):
            self._created(ours)
            self._poll()
        elif None not in verdicts.values() and self._age >= self.intervals.appearing:
            self._update(state="sealed", faults=batch.faults + 1)
            if batch.faults < RETRIES:
                return self._send()
            fault = ProviderFault("invalid", "The provider keeps failing to create the batch.")
            self._not_created(fault, Collection(self.batch, self.store))

    def _is_this(self, candidate: Candidate) -> bool | None:
        """`None` until its results can tell. It may be a stranger's, so it is never cancelled."""
        if candidate.is_certain:
            return True
        with contextlib.suppress(BatchNotFound):
            if not self._api.status(candidate.id).has_ended:
                return None
            with contextlib.closing(self._api.results(candidate.id)) as results:
                first = next(results, None)
            return bool(first and first.custom_id in self.store.batches.calls(self.batch.id))
        return False

    def _poll(self) -> None:
        batch = self.batch
        status = self._api.status(batch.provider_id)
        if status.has_ended:
            self._collect(status)
        elif batch.state == "running" and (batch.is_unwanted or self._is_late):
            self._api.cancel(batch.provider_id)
            reason = "job_stopped" if batch.is_unwanted else "due"
            self._update(self._event("batch.cancelled", reason=reason), state="cancelling")

    def _collect(self, status: BatchStatus) -> None:
        batch, collection = self.batch, Collection(self.batch, self.store)
        collection.read(self._api, self.catalogue[batch.spec.model])
        unread = collection.unread(status)
        if unread > 0 and collection.counts["succeeded"] and batch.faults < RETRIES:
            return self._update(faults=batch.faults + 1)
        share = unread / len(collection.calls) if unread > 0 else 0
        collection.hand_back(collection.calls, status.error, billed_share=share)
        self._end(collection, forget=False)

    def _delete(self) -> None:
        try:
            self._api.delete(self.batch.provider_id)
        except ProviderFault as fault:
            if fault.passes:
                raise
        self.store.batches.end(self.batch.id, self.worker, forget=True)

    def _end(self, collection: Collection, *, forget: bool, **details: Any) -> None:
        counts = {name: collection.counts[name] for name in ("succeeded", "failed", "unsent")}
        event = self._event("batch.ended", **counts, **details)
        self.store.batches.end(self.batch.id, self.worker, event, forget=forget)
        self.batch = replace(self.batch, state="collected")

    def _update(self, event: Event | None = None, **fields: Any) -> None:
        self.store.batches.update(self.batch.id, self.worker, event, **fields)
        self.batch = replace(self.batch, **fields)

    def _event(self, kind: str, **data: Any) -> Event:
        batch = self.batch
        names = {"batch": batch.id, "provider_id": batch.provider_id or None}
        return Event(kind, self.store.clock(), data={**names, "model": batch.spec.model, **data})
