"""The lock under which a pipeline moves from one wave to the next."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar, get_args

from warmfront.shared.errors import Failure
from warmfront.shared.records.events import Event
from warmfront.shared.records.jobs import Decision, Frontier, JobSpec, JobStatus, Outcome, StepState
from warmfront.shared.records.usage import CallKind, Usage
from warmfront.shared.store import ledger
from warmfront.shared.store.connection import Connection, Op, Ticket, op, pack, unpack
from warmfront.shared.store.keys import key
from warmfront.shared.store.runs import changed_caps

T = TypeVar("T")


@dataclass(frozen=True)
class WaveLock:
    """A pipeline between two waves, locked for one caller."""

    token: str
    job: JobSpec
    budget: dict[str, float | None]
    resumed: bool
    frontier: Frontier | None
    """`None` before the first wave."""
    parked: frozenset[str]
    """The steps that still have open runs, all of which have left their waves."""
    stopping: Failure | None
    """Why the job will fail, once those have ended."""


class WaveLocks:
    """After `begin`, each method raises `Refused` if the lock has passed to another caller."""

    def __init__(self, db: Connection) -> None:
        self._db = db

    def begin(self, job: str) -> WaveLock | None:
        token = self._db.new_token()
        answer = self._db.one("begin_advance", job=job, token=token)
        if not answer:
            return None
        parked, spec, budget, resumed, frontier, stopping = answer
        return WaveLock(
            token,
            unpack(spec, JobSpec),
            changed_caps(budget),
            bool(resumed),
            unpack(frontier, Frontier) if frontier else None,
            frozenset(step.decode() for step in parked),
            unpack(stopping, Failure) if stopping else None,
        )

    def at_rest(self, job: str, queue: str) -> Frontier | None:
        """Where the job stands, unless it is due to advance."""
        is_due, frontier = self._db.commands(
            [
                ("ZSCORE", key("watch", queue), f"advance:{job}"),
                ("HGET", key("job", job), "frontier"),
            ]
        )
        return None if is_due else unpack(frontier, Frontier) if frontier else Frontier()

    def steps(self, job: str, names: Sequence[str]) -> dict[str, StepState]:
        return self._read(key("steps", job), names, StepState)

    def decisions(self, job: str, approvals: Sequence[str]) -> dict[str, Decision]:
        return self._read(key("decisions", job), approvals, Decision)

    def spending(self, job: str, steps: Sequence[str]) -> dict[str, Usage]:
        kinds, counters = get_args(CallKind), Usage.__struct_fields__
        names = [f"{s}|{kind}|{counter}" for s in steps for kind in kinds for counter in counters]
        fields = self._fields(key("ledger", f"job:{job}"), names)
        return ledger.by_name(ledger.breakdown({n.encode(): v for n, v in fields.items()}))

    def breaks(self, job: str, start: int) -> list[Event]:
        return [unpack(e, Event) for e in self._db.command("LRANGE", key("breaks", job), start, -1)]

    def _read(self, name: str, fields: Sequence[str], kind: type[T]) -> dict[str, T]:
        return {field: unpack(packed, kind) for field, packed in self._fields(name, fields).items()}

    def _fields(self, name: str, fields: Sequence[str]) -> dict[str, bytes]:
        """Leaves out the fields that the hash lacks."""
        values = self._db.command("HMGET", name, *fields) if fields else []
        return {field: value for field, value in zip(fields, values, strict=True) if value}

    def prepare(self, lock: WaveLock, ops: Sequence[Op] = ()) -> None:
        """Renew the lock, and store what the next wave will need."""
        self._db.run(_still_locked(lock), *ops)

    def wind_down(self, lock: WaveLock, failure: Failure) -> frozenset[str]:
        """Open no more items, and end the runs that wait for a person. Returns what is parked."""
        outcome = Outcome(failure=Failure("skipped", "The job failed before anyone answered."))
        stop = op("wind_down", job=lock.job.id, failure=pack(failure), outcome=pack(outcome))
        return frozenset(step.decode() for step in self._db.run(_still_locked(lock), stop)[1])

    @staticmethod
    def forget_decision(job: str, approval: str) -> Op:
        return op("forget_decision", job=job, id=approval)

    def commit(
        self,
        lock: WaveLock,
        changed: Mapping[str, StepState],
        frontier: Frontier,
        ops: Sequence[Op],
        status: JobStatus | None = None,
        failure: Failure | None = None,
    ) -> list[Ticket]:
        """Store the steps' states and unlock, ending the job if a status is given."""
        end = op(
            "end_advance",
            job=lock.job.id,
            steps={name: pack(state) for name, state in changed.items()},
            frontier=pack(frontier),
            began=frontier.wave > (lock.frontier.wave if lock.frontier else 0),
            status=status,
            failure=failure and pack(failure),
        )
        return self._db.run_holding_tickets(_still_locked(lock), *ops, end)[1]


def _still_locked(lock: WaveLock) -> Op:
    return op("keep_advancing", job=lock.job.id, token=lock.token)
