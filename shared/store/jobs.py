"""Jobs: their records, their events, their approvals and their end."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from msgspec import Struct

from warmfront.shared.definitions.pacing import rank_of
from warmfront.shared.errors import Failure, InvalidRequest, NotFound, SessionClosed, StoreFull
from warmfront.shared.records.events import Event
from warmfront.shared.records.jobs import (
    Approval,
    Decision,
    JobSpec,
    JobStatus,
    Outcome,
    StepState,
    run_id,
)
from warmfront.shared.records.usage import Usage
from warmfront.shared.store import ledger
from warmfront.shared.store.connection import (
    Connection,
    Op,
    Refused,
    milliseconds,
    op,
    pack,
    unpack,
)
from warmfront.shared.store.history import History
from warmfront.shared.store.keys import key
from warmfront.shared.store.runs import changed_caps, seconds_in
from warmfront.shared.text import digest


class JobRecord(Struct, frozen=True):
    spec: JobSpec
    status: JobStatus
    queue: str
    failure: Failure | None
    created_at: float
    ended_at: float | None
    spending: ledger.Breakdown
    """By step and kind of call."""
    changed_caps: dict[str, float | None] = {}

    @property
    def id(self) -> str:
        return self.spec.id

    @property
    def name(self) -> str:
        return self.spec.name

    @property
    def usage(self) -> Usage:
        return ledger.total(self.spending)


class Placement(NamedTuple):
    """Where a new job runs and belongs, and what it may change of its session."""

    queue: str
    owner: str
    """Whose retention applies to it."""
    tenant_budget: dict[str, Any] | None = None
    repin: bool = False
    agents: Sequence[str] = ()
    """All that may work on it, which it can be found by."""


def another_tenants(session: str | None) -> InvalidRequest:
    return InvalidRequest(
        f"Session {session!r} is another tenant's, or has none. Put the tenant's name in the id."
    )


def another_agents(session: str | None) -> InvalidRequest:
    return InvalidRequest(
        f"Session {session!r} is another agent's. Use another id, or pass repin=True to hand it "
        "over with its history."
    )


def request_digest(name: str, stated: bytes = b"") -> str:
    """What a repeated submit must agree in. One with no idempotency key states nothing."""
    return digest(name, stated)[:32]


def index_names(tenant: str | None, labels: Mapping[str, str]) -> list[str]:
    # No label holds a tab, so one stands for an "=" that is part of a label's name.
    names = [f"label={name.replace('=', chr(9))}={value}" for name, value in labels.items()]
    return [*names, f"tenant={tenant}"] if tenant else names


def stopping(failure: Failure) -> dict[str, Any]:
    status = "cancelled" if failure.kind == "cancelled" else "failed"
    return {"status": status, "failure": pack(failure), "outcome": pack(Outcome(failure=failure))}


def indexes_of(job: JobSpec, agents: Sequence[str] = ()) -> list[str]:
    own = f"pipeline={job.name}" if job.kind == "pipeline" else f"agent={job.name}"
    named = dict.fromkeys([own, *(f"agent={agent}" for agent in agents)])
    return ["all", *index_names(job.tenant, job.labels), *named]


class Jobs:
    def __init__(self, db: Connection, history: History) -> None:
        self._db, self._history = db, history

    def create(
        self, job: JobSpec, placement: Placement, request: str, contents: Sequence[Op]
    ) -> None:
        """Store the job with its contents, atomically. The same `request` again does nothing."""
        chat = {"session": job.session, "tenant": job.tenant, "agent": job.name}
        record = op(
            "create_job",
            job=job.id,
            spec=pack(job),
            kind=job.kind,
            rank=rank_of(job.priority),
            queue=placement.queue,
            owner=placement.owner,
            caps=None if placement.tenant_budget is None else pack(placement.tenant_budget),
            request=request,
            **chat,
            indexes=indexes_of(job, placement.agents),
            timeout_ms=milliseconds(job.timeout_seconds),
        )
        admit = op("admit", job=job.id, request=request, repin=placement.repin, **chat)
        try:
            self._db.run(admit, record, *contents)
        except Refused as refusal:
            if str(refusal) == "CLOSED":
                raise SessionClosed(f"Session {job.session!r} is closed.") from None
            if str(refusal) == "FOREIGN":
                raise another_tenants(job.session) from None
            if str(refusal) == "STRANGER":
                raise another_agents(job.session) from None
            if str(refusal) == "CONFLICT":
                raise InvalidRequest(
                    f"The idempotency key already belongs to job {job.id}, a different request."
                ) from None

    def key_is_used(self, job: str) -> bool:
        """Whether the job that an idempotency key names exists."""
        return self._history.knows_id(f"job:{job}")

    def get(self, job: str) -> JobRecord:
        if not (found := self.records([job])):
            raise NotFound(f"There is no job {job!r}.")
        return found[0]

    def records(self, jobs: Sequence[str]) -> list[JobRecord]:
        """Leaves out those that do not exist."""
        reads: list[tuple[str, str]] = []
        for job in jobs:
            reads += [
                ("HGETALL", key("job", job)),
                ("HGETALL", key("ledger", f"job:{job}")),
                ("EXISTS", key("approvals", job)),
            ]
        answers = self._db.commands(reads)
        return [_record(*answers[i : i + 3]) for i in range(0, len(answers), 3) if answers[i]]

    def newest(self, indexes: Sequence[str], limit: int, offset: int = 0) -> list[str]:
        """The jobs that are in all of these indexes, newest first."""
        return self._history.lists.page(indexes or ["all"], limit, offset)

    def count(self, index: str = "all") -> int:
        return self._history.lists.sizes([index])[0]

    def ended_before(self, owner: str, moment: float, limit: int) -> list[str]:
        name = key("index", f"ended={owner}")
        found = self._db.command("ZRANGEBYSCORE", name, 0, moment * 1000, "LIMIT", 0, limit)
        return [job.decode() for job in found]

    def steps(self, job: str) -> dict[str, StepState]:
        """A pipeline's steps, in the order of its definition."""
        fields = self._db.command("HGETALL", key("steps", job))
        states = [(name.decode(), unpack(packed, StepState)) for name, packed in fields.items()]
        return dict(sorted(states, key=lambda named: named[1].index))

    def wait(self, job: str, seconds: float) -> bool:
        """Whether the job has ended, after waiting a few seconds at most."""
        try:
            return self.has_ended(job) or self._db.wait_for(key("done", job), seconds)
        except StoreFull:
            # Blocking counts as a write. A job that has ended can still be read.
            if self.has_ended(job):
                return True
            raise

    def has_ended(self, job: str) -> bool:
        return bool(self._db.command("HGET", key("job", job), "status") != b"running")

    def breaks(self, job: str) -> list[Event]:
        return [unpack(e, Event) for e in self._db.command("LRANGE", key("breaks", job), 0, -1)]

    def stop(self, job: str, failure: Failure) -> bool:
        """End a running job now. Its workers lose their leases."""
        return bool(self._db.one("stop_job", job=job, **stopping(failure)))

    def stop_if_overdue(self, job: str) -> None:
        if self._db.one("is_overdue", job=job):
            seconds = self.get(job).spec.timeout_seconds
            self.stop(job, Failure("deadline", f"The job did not end within {seconds:g} s."))

    def reopen(
        self,
        job: JobSpec,
        queue: str,
        caps: Mapping[str, float | None] | None,
        *,
        repeat_interrupted: bool = False,
    ) -> bool:
        try:
            reopened = self._in_redis(
                "reopen_job",
                job=job.id,
                run=run_id(job.id, 0, 0),
                queue=queue,
                budget=None if caps is None else pack(caps),
                repeat_interrupted=repeat_interrupted,
                timeout_ms=milliseconds(job.timeout_seconds),
            )
        except Refused as refusal:
            if str(refusal) == "CLOSED":
                raise SessionClosed(f"Session {job.session!r} is closed.") from None
            raise InvalidRequest(
                f"Session {job.session!r} has gone on since job {job.id}. Send a new message."
            ) from None
        return bool(reopened)

    def respecify(self, job: JobSpec) -> None:
        self._in_redis("respecify", job=job.id, spec=pack(job))

    def _in_redis(self, operation: str, job: str, **arguments: Any) -> Any:
        """For an operation on an ended job, which answers false while that is in the archive."""
        while True:
            answer = self._db.one(operation, job=job, **arguments)
            if answer or not self._history.restore(f"job:{job}"):
                return answer

    def adopt(self, job: str, queue: str) -> bool:
        """Move a running job to this queue. False while its own still has a live worker."""
        return bool(self._db.one("adopt", job=job, queue=queue))

    def delete(self, job: str) -> bool:
        """Returns whether it is gone. A running job is not deleted."""
        if (left := self.delete_from_redis(job)) == b"a copy":
            self._history.erasure.confirm()
        return left != b"running"

    def delete_from_redis(self, job: str, chat: str | None = None) -> bytes:
        """Returns what is left. The archive's copy is hidden, and queued for erasure."""
        while (left := self._db.one("delete_job", job=job, chat=chat)) == b"more":
            pass
        return bytes(left)

    @staticmethod
    def seek_approval(approval: Approval) -> Op:
        """Its result is for `decision_in`."""
        return op("seek_approval", approval=pack(approval), tool=approval.tool, **_place(approval))

    @staticmethod
    def decision_in(result: bytes | None) -> Decision | None:
        return unpack(result, Decision) if result else None

    def approval_state(self, job: str, approval: str) -> tuple[bool, Decision | None]:
        """Whether it is pending, and its decision if it has one."""
        reads = [("HGET", key(kind, job), approval) for kind in ("approvals", "decisions")]
        pending, decision = self._db.commands(reads)
        return bool(pending and not decision), self.decision_in(decision)

    def decisions(self, job: str) -> dict[str, Decision]:
        fields = self._db.command("HGETALL", key("decisions", job))
        return {name.decode(): unpack(packed, Decision) for name, packed in fields.items()}

    def approvals(self, job: str) -> list[Approval]:
        pending = self._db.command("HVALS", key("approvals", job))
        return sorted((unpack(packed, Approval) for packed in pending), key=lambda a: a.id)

    def decide(self, approval: Approval, decision: Decision) -> bool:
        said = {
            "decision": pack(decision),
            "approved": decision.approved,
            "by": decision.by or None,
        }
        return bool(self._db.one("decide", **said, **_place(approval)))


def _place(approval: Approval) -> dict[str, str | None]:
    run = approval.run or None
    return {"id": approval.id, "job": approval.job, "step": approval.step, "run": run}


def _record(fields: dict[bytes, bytes], spending: dict[bytes, bytes], waits: int) -> JobRecord:
    status: Any = "waiting" if waits else fields[b"status"].decode()
    return JobRecord(
        spec=unpack(fields[b"spec"], JobSpec),
        status=status,
        queue=fields[b"queue"].decode(),
        failure=unpack(fields[b"failure"], Failure) if b"failure" in fields else None,
        created_at=int(fields[b"created"]) / 1000,
        ended_at=seconds_in(fields, b"ended"),
        spending=ledger.breakdown(spending),
        changed_caps=changed_caps(fields.get(b"budget")),
    )
