"""A client's dealings with a job's batches."""

from __future__ import annotations

from warmfront.orchestrator.embedded.adoption import Adoption
from warmfront.shared.records.batches import BatchProgress
from warmfront.shared.store import Store

_UNSENT = ("gathering", "sealed")


class BatchWatch:
    """Tells when a job can only wait: for its batches, for room in one, or for a person."""

    def __init__(self, store: Store, adoption: Adoption) -> None:
        self._store, self._adoption, self._job = store, adoption, adoption.job
        self._seen: list[BatchProgress] | None = None
        self._rests = 0

    def look(self) -> list[BatchProgress] | None:
        """Its batches, once it has ended or has rested for two looks in a row."""
        record, batches = self._adoption.record(), self._store.batches.of_job(self._job)
        before, self._seen = self._seen, batches
        if record.ended_at:
            return batches
        # The runs of a large job are many to read, so only while its batches stand still.
        may_rest = batches == before and (batches or record.status == "waiting")
        if not may_rest or self._store.runs.open_states(self._job) & {"ready", "running"}:
            self._rests = 0
        elif any(batch.state in _UNSENT for batch in batches):
            self._adoption.tend_batches()
        else:
            self._rests += 1
        return batches if self._rests >= 2 else None
