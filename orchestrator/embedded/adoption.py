"""Whether a job has a worker, and how an embedded client takes over one that has lost its own."""

from __future__ import annotations

from warmfront.orchestrator.backend import Backend
from warmfront.orchestrator.embedded.worker import Embedded
from warmfront.orchestrator.pipeline.plan import cast_of
from warmfront.shared.catalogue.support import require_all
from warmfront.shared.definitions.agent import Agent
from warmfront.shared.definitions.pipeline import Pipeline
from warmfront.shared.errors import InvalidRequest
from warmfront.shared.store.jobs import JobRecord


class Adoption:
    def __init__(
        self,
        backend: Backend,
        embedded: Embedded | None,
        job: str,
        definition: Agent | Pipeline | None,
    ) -> None:
        self.job, self.definition = job, definition
        self._backend, self._store, self._embedded = backend, backend.store, embedded

    def record(self) -> JobRecord:
        return self._store.jobs.get(self.job)

    def take(self, definition: Agent | Pipeline | None = None) -> None:
        """Have the embedded worker ready, with the definition's functions."""
        if given := definition or self.definition:
            require_all((one for a in cast_of(given) for one in a.team), self._backend.settings)
        self.definition = given
        if self._embedded:
            self._embedded.take(self.job, self.definition)

    def rescue(self) -> None:
        """Run it here once its own worker is gone, with the turns that it is queued behind."""
        if self._embedded is None or (record := self.record()).ended_at is not None:
            return
        session, jobs = record.spec.session, self._store.jobs
        turns = self._store.sessions.open_jobs(session) if session else [self.job]
        # If the latest two turns are this client's, it has seen to the earlier ones already.
        if any(map(self._is_elsewhere, [record, *jobs.records(turns[-2:])])):
            self.take()
            for turn in filter(self._is_elsewhere, jobs.records(turns)):
                if self.definition:
                    self._embedded.offer(turn.id, cast_of(self.definition))
                self._embedded.adopt(turn.id)

    def tend_batches(self) -> None:
        """Has the job's batches looked at now: by a cluster's workers, or here."""
        if self._store.batches.hurry(self.job) and self._embedded:
            self._embedded.take(self.job, None)
            self._embedded.run_due()

    def stop_if_overdue(self) -> None:
        """Enforces the deadline of a job that has no worker to do so."""
        self._store.jobs.stop_if_overdue(self.job)

    def missing_worker(self) -> str | None:
        record = self.record()
        if record.status != "running" or self._store.workers.live(record.queue):
            return None
        if self._embedded:
            return f"The process that ran job {self.job} has ended. Resume the job to run it here."
        return (
            f"Job {self.job} is waiting, and no worker is alive on the queue {record.queue!r}. "
            "Start one with `warmfront worker --app MODULE`."
        )

    def approval_ahead(self) -> str:
        """A sentence, if the job is a message that waits behind an approval."""
        session = self.record().spec.session
        first = next(iter(self._store.sessions.open_jobs(session) if session else ()), self.job)
        if first == self.job or not self._store.jobs.approvals(first):
            return ""
        return f"It is behind job {first}, which waits for an approval. Decide, or interrupt that."

    def _is_elsewhere(self, record: JobRecord) -> bool:
        return record.queue != self._backend.queue


def require_same(record: JobRecord, definition: Agent | Pipeline | None) -> None:
    if definition is None:
        return
    if not isinstance(definition, Agent | Pipeline):
        kind = type(definition).__name__
        raise InvalidRequest(f"A job's definition is an Agent or a Pipeline, not a {kind}.")
    if definition.name != record.name:
        raise InvalidRequest(f"Job {record.id} runs {record.name!r}, not {definition.name!r}.")
