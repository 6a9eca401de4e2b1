"""Runs: created, claimed under a lease, parked and finished."""

from __future__ import annotations

import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Literal

from msgspec import Struct

from warmfront.shared.records.jobs import JobSpec, Outcome, RunSpec, lane_id
from warmfront.shared.records.usage import Usage
from warmfront.shared.store import ledger
from warmfront.shared.store.connection import Connection, Op, milliseconds, op, pack, unpack
from warmfront.shared.store.keys import key

BATCH = 500
COMPRESS_ABOVE_BYTES = 1_000


@dataclass(frozen=True)
class Assignment:
    """A run with its job, and the caps that a resume changed."""

    run: RunSpec
    job: JobSpec
    budget: dict[str, float | None]

    @classmethod
    def unpack(cls, run: bytes, job: bytes, budget: bytes | None) -> Assignment:
        return cls(unpack(run, RunSpec), unpack(job, JobSpec), changed_caps(budget))


class RetryState(Struct, frozen=True):
    """A run's failed calls since its last whole reply."""

    faults: int = 0
    strikes: int = 0
    """Those that were paid for, or that came while other calls succeeded."""
    seconds: float = 0


@dataclass(frozen=True)
class Lease:
    assignment: Assignment
    token: str
    attempt: int
    retried: int
    trouble: RetryState
    elapsed_seconds: float

    @property
    def run(self) -> RunSpec:
        return self.assignment.run


class RunRecord(Struct, frozen=True):
    spec: RunSpec
    state: str
    outcome: Outcome | None
    usage: Usage
    sent_at: float | None
    started_at: float | None
    ended_at: float | None
    pauses: tuple[tuple[str, float, float | None], ...] = ()
    """Why it gave up its slot, when, and until when."""
    wave: int | None = None
    """The last that it was opened in."""
    moved_at: float | None = None
    """When a resume last gave its item another place."""


def changed_caps(packed: bytes | None) -> dict[str, float | None]:
    return unpack(packed, dict[str, float | None]) if packed else {}


def seconds_in(fields: dict[bytes, bytes], name: bytes) -> float | None:
    return int(fields[name]) / 1000 if name in fields else None


class Runs:
    def __init__(self, db: Connection) -> None:
        self._db = db

    @staticmethod
    def create(
        run: RunSpec,
        input_digest: str = "",
        outcome: Outcome | None = None,
        wave: int | None = None,
    ) -> Op:
        """A run that exists is left as it is, unless it was given another input.

        With an outcome it never begins: it is skipped, or has a cheaper model's answer.
        """
        return op(
            "create_run",
            run=run.id,
            job=run.job,
            step=run.step,
            session=run.session,
            label=run.label,
            sequel=run.follow_up,
            parent=run.parent or None,
            spec=pack(run),
            input=input_digest,
            outcome=outcome and pack(outcome),
            state="succeeded" if outcome and outcome.is_cheaper else "skipped",
            wave=wave,
        )

    @staticmethod
    def move(run: RunSpec) -> Op:
        """`run.item` is its item's new place, if that is still in the list."""
        return op("move_run", run=run.id, spec=pack(run))

    @staticmethod
    def start(job: str, step_index: int, numbers: range, delays: Sequence[float] = (0,)) -> Op:
        """Open one of these runs for each delay, in seconds, and the rest as earlier ones end."""
        return op(
            "start_lane",
            job=job,
            lane=lane_id(job, step_index),
            first=numbers.start,
            count=numbers.stop,
            delays_ms=[milliseconds(delay) for delay in delays],
        )

    @staticmethod
    def start_listed(job: str, step_index: int, ends: Sequence[str], delays: Sequence[float]) -> Op:
        """As `start`, for the runs whose ids end in these, in this order."""
        name, arguments = Runs.start(job, step_index, range(len(ends)), delays)
        return op(name, **arguments, listed=list(ends))

    @staticmethod
    def spawn(lease: Lease, children: Sequence[str]) -> Op:
        run, token = lease.run.id, lease.token
        return op("spawn", run=run, token=token, attempt=lease.attempt, children=children)

    def claim(self, run: str, queue: str) -> Lease | None:
        """Returns `None` if the run is not due or another worker holds it."""
        token = self._db.new_token()
        answer = self._db.one("claim", run=run, queue=queue, token=token)
        if not answer:
            return None
        spec, job, budget, attempt, retried, (faults, strikes, troubled_ms), elapsed_ms = answer
        assignment = Assignment.unpack(spec, job, budget)
        trouble = RetryState(faults, strikes, troubled_ms / 1000)
        return Lease(assignment, token, attempt, retried, trouble, elapsed_ms / 1000)

    @staticmethod
    def park(
        lease: Lease,
        reason: str,
        sleep_seconds: float | None,
        *,
        limit_seconds: float | None = None,
        trouble: RetryState | None = None,
        retry: bool = False,
    ) -> Op:
        return op(
            "park",
            run=lease.run.id,
            token=lease.token,
            reason=reason,
            sleep_ms=milliseconds(sleep_seconds),
            limit_ms=milliseconds(limit_seconds),
            trouble=trouble and (trouble.faults, trouble.strikes, milliseconds(trouble.seconds)),
            retry=retry,
        )

    def begin_call(self, lease: Lease) -> Literal["begun", "interrupted", "lost"]:
        """Records that the run's function is about to be called, unless it has been already."""
        run, token = lease.run.id, lease.token
        return self._db.one("begin_call", run=run, token=token, attempt=lease.attempt).decode()  # type: ignore[no-any-return]

    @staticmethod
    def end_turns(sessions: Sequence[str]) -> Op:
        return op("end_turns", sessions=sessions)

    def decline(self, lease: Lease, worker: str, patience_seconds: float) -> bool:
        """Whether another worker, live now or soon, may have what this one lacks for the run."""
        run, patience_ms = lease.run.id, milliseconds(patience_seconds)
        return bool(self._db.one("decline", run=run, worker=worker, patience_ms=patience_ms))

    @staticmethod
    def finish(lease: Lease, outcome: Outcome, *, in_chord: bool) -> Op:
        return op(
            "finish",
            run=lease.run.id,
            token=lease.token,
            outcome=_compressed(outcome),
            failure=outcome.failure and pack(outcome.failure),
            stops_job=bool(outcome.failure and outcome.failure.stops_job),
            in_chord=in_chord,
        )

    def outcomes(self, runs: Iterable[str]) -> Iterator[Outcome | None]:
        """Yields `None` for a run that has not ended. Read in batches, so memory stays flat."""
        for batch in batches(runs):
            for packed in self._db.commands([("HGET", key("run", r), "outcome") for r in batch]):
                yield _outcome_in(packed)

    def records(self, runs: Iterable[str]) -> Iterator[RunRecord]:
        """Leaves out those that do not exist."""
        for batch in batches(runs):
            for fields in self._db.commands([("HGETALL", key("run", run)) for run in batch]):
                if fields:
                    yield RunRecord(
                        unpack(fields[b"spec"], RunSpec),
                        fields[b"state"].decode(),
                        _outcome_in(fields.get(b"outcome")),
                        ledger.total(ledger.breakdown(fields)),
                        sent_at=seconds_in(fields, b"sent"),
                        started_at=seconds_in(fields, b"started"),
                        ended_at=seconds_in(fields, b"ended"),
                        pauses=tuple(map(_pause, fields.get(b"pauses", b"").decode().split())),
                        wave=int(fields[b"wave"]) if b"wave" in fields else None,
                        moved_at=seconds_in(fields, b"moved"),
                    )

    def states(self, runs: Iterable[str]) -> Iterator[str | None]:
        """Yields `None` for a run that does not exist."""
        for batch in batches(runs):
            for state in self._db.commands([("HGET", key("run", run), "state") for run in batch]):
                yield state and state.decode()

    def open_states(self, job: str) -> set[str]:
        """The states of the job's runs that have begun and not ended."""
        runs = self._db.command("SMEMBERS", key("open", job))
        states = self._db.commands([("HGET", key("run", run.decode()), "state") for run in runs])
        return {state.decode() for state in states if state}

    def of_job(self, job: str) -> list[str]:
        """All of the job's runs, children included, by step and number."""
        runs = [run.decode() for run in self._db.command("SMEMBERS", key("runs", job))]
        return sorted(runs, key=lambda run: [(len(part), part) for part in run.split(".")])


def _pause(stored: str) -> tuple[str, float, float | None]:
    reason, start, end = stored.rsplit(":", 2)
    return reason, int(start) / 1000, int(end) / 1000 if end else None


def _compressed(outcome: Outcome) -> bytes:
    """A long answer is in its session's log too, so this copy is kept small."""
    packed = pack(outcome)
    return zlib.compress(packed, 1) if len(packed) > COMPRESS_ABOVE_BYTES else packed


def _outcome_in(stored: bytes | None) -> Outcome | None:
    if not stored:
        return None
    is_compressed = stored.startswith(b"x")  # As zlib's header does, and no msgpack map.
    return unpack(zlib.decompress(stored) if is_compressed else stored, Outcome)


def batches(names: Iterable[str]) -> Iterator[list[str]]:
    remaining = iter(names)
    while batch := list(islice(remaining, BATCH)):
        yield batch
