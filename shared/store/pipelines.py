"""The lock under which a pipeline moves from one wave to the next."""

from __future__ import annotations

import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from warmfront.shared.errors import Failure
from warmfront.shared.store.connection import Connection, Op, Ticket, op, pack, pairs, unpack
from warmfront.shared.store.runs import changed_caps
from warmfront.shared.work import Decision, JobSpec, JobStatus, StepState


@dataclass(frozen=True)
class Interlude:
    """A pipeline with no open run, locked for one caller."""

    token: str
    job: JobSpec
    budget: dict[str, float | None]
    resumed: bool
    steps: dict[str, StepState]
    decisions: dict[str, Decision]


class Pipelines:
    """After `begin`, each method raises `Refused` if the lock has passed to another caller."""

    def __init__(self, db: Connection) -> None:
        self._db = db
        self.locker = uuid.uuid4().hex
        """Begins each token, so that a worker can renew the locks that are its own."""

    def begin(self, job: str) -> Interlude | None:
        token = self.locker + uuid.uuid4().hex
        answer = self._db.one("begin_advance", job=job, token=token)
        if not answer:
            return None
        spec, budget, resumed, steps, decisions = answer
        return Interlude(
            token,
            unpack(spec, JobSpec),
            changed_caps(budget),
            bool(resumed),
            {name: unpack(packed, StepState) for name, packed in pairs(steps)},
            {name: unpack(packed, Decision) for name, packed in pairs(decisions)},
        )

    def prepare(self, interlude: Interlude, ops: Sequence[Op] = ()) -> None:
        """Renew the lock, and store what the next wave will need."""
        self._db.run(_still_locked(interlude), *ops)

    @staticmethod
    def forget_decision(job: str, approval: str) -> Op:
        return op("forget_decision", job=job, id=approval)

    def commit(
        self,
        interlude: Interlude,
        steps: Mapping[str, StepState],
        ops: Sequence[Op],
        status: JobStatus | None = None,
        failure: Failure | None = None,
    ) -> list[Ticket]:
        """Store the steps' states and unlock, ending the job if a status is given."""
        changed = {n: pack(state) for n, state in steps.items() if state != interlude.steps.get(n)}
        end = op(
            "end_advance",
            job=interlude.job.id,
            steps=changed,
            status=status,
            failure=failure and pack(failure),
        )
        return self._db.run_holding_tickets(_still_locked(interlude), *ops, end)[1]


def _still_locked(interlude: Interlude) -> Op:
    return op("keep_advancing", job=interlude.job.id, token=interlude.token)
