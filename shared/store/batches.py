"""Calls that wait in batches, and the batches from their gathering to their collection."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from warmfront.shared.records.batches import (
    Attempts,
    BatchCall,
    BatchProgress,
    BatchSpec,
    BatchState,
    Returned,
)
from warmfront.shared.records.events import Event
from warmfront.shared.records.jobs import JOB_ID_CHARS
from warmfront.shared.records.usage import Usage
from warmfront.shared.store import ledger
from warmfront.shared.store.connection import Connection, Op, milliseconds, op, pack, unpack
from warmfront.shared.store.keys import key
from warmfront.shared.store.runs import Lease, batches as in_pages

SHARE_OF_CAP = 0.8
"""How much of what is left of a cap batches may hold."""
ORPHAN_SECONDS = 600
LEAST_SLEEP_SECONDS = 3


class Gathering(NamedTuple):
    """Which calls share a batch, how many fit, and how long it waits for more."""

    spec: BatchSpec
    group: str
    max_requests: int
    max_bytes: int
    quiet: float
    longest: float


class CallState(NamedTuple):
    attempts: Attempts | None
    is_in_batch: bool
    returned: Returned | None


@dataclass(frozen=True)
class Batch:
    """As a worker found it when it took it."""

    id: str
    spec: BatchSpec
    state: BatchState
    size: int
    live_at: float
    provider_id: str
    submitted_at: float
    faults: int
    is_unwanted: bool
    """Whether one of its jobs has stopped."""


class Batches:
    def __init__(self, db: Connection, clock: Callable[[], float]) -> None:
        self._db, self._clock = db, clock

    def join(
        self,
        lease: Lease,
        gathering: Gathering,
        call: BatchCall,
        line: bytes,
        *,
        live_at: float,
        attempts: Attempts,
        reserve: Op,
        append: Op,
    ) -> Op:
        """Its result is that of `reserve`. If nothing is in the way, the run is parked."""
        spec = gathering.spec
        return op(
            "join_batch",
            **_held(lease),
            **gathering._asdict() | {"spec": pack(spec)},
            provider=spec.provider,
            account=spec.account,
            id=reserve[1]["id"],
            job=call.job,
            step=call.step,
            call=pack(call),
            line=zlib.compress(line, 1),
            bytes=len(line) + 1,
            now=self._clock(),
            live_at=live_at,
            attempts=pack(attempts),
            share=SHARE_OF_CAP,
            reserve=reserve[1],
            append=append[1],
        )

    def call_state(self, run: str) -> CallState:
        fields = ("attempts", "batch_call", "returned")
        attempts, call, returned = self._db.command("HMGET", key("run", run), *fields)
        return CallState(
            attempts and unpack(attempts, Attempts),
            bool(call),
            returned and unpack(returned, Returned),
        )

    def await_call(self, lease: Lease) -> bool:
        """Parks the run, unless its call has left its batch."""
        return bool(self._db.one("await_batch", **_held(lease)))

    def wait(self, lease: Lease, reason: str, seconds: float) -> None:
        """Parks the run for so long by the client's clock, or until some batch is collected."""
        sleep_ms = milliseconds(max(seconds, LEAST_SLEEP_SECONDS))
        times = {"wake_at": self._clock() + seconds, "sleep_ms": sleep_ms}
        self._db.one("wait_for_tier", **_held(lease), reason=reason, **times)

    @staticmethod
    def note_attempts(lease: Lease, attempts: Attempts | None, saved: Usage | None = None) -> Op:
        """Removes what a batch returned. `saved` joins the ledger's entry for it."""
        packed, counters = attempts and pack(attempts), saved and ledger.counters(saved)
        return op("note_attempts", **_held(lease), attempts=packed, saved=counters)

    def tell_choice(self, job: str, choice: str, event: Event) -> None:
        """Publishes the event, the first time that the job makes this choice."""
        self._db.one("tell_choice", job=job, choice=choice, event=pack(event))

    def choices(self, job: str) -> list[Event]:
        """The job's `tier.chosen` events, for a week after the last."""
        told = (unpack(one, Event) for one in self._db.command("HVALS", key("tiers-told", job)))
        return sorted(told, key=lambda event: event.at)

    def of_job(self, job: str) -> list[BatchProgress]:
        """Oldest first."""
        ids = [batch.decode() for batch in self._db.command("SMEMBERS", key("job-batches", job))]
        reads = [("HGETALL", key(kind, id)) for id in ids for kind in ("batch", "batch-steps")]
        answers = self._db.commands(reads)
        found = zip(ids, answers[::2], answers[1::2], strict=True)
        ordered = sorted((one for one in found if one[1]), key=lambda one: float(one[1][b"opened"]))
        return [_progress(job, _batch(id, fields), steps) for id, fields, steps in ordered]

    def hurry(self, job: str) -> bool:
        """Makes the job's batches due now. Returns whether it has any."""
        return bool(self._db.one("hurry_batches", job=job, now=self._clock()))

    def hurry_gathering(self, seconds: float) -> None:
        """Makes those due that would be sent within so long anyway."""
        self._db.one("hurry_gathering", now=self._clock(), seconds=seconds)

    def take(
        self, queue: str, worker: str, accounts: Mapping[str, str], limit: int, now: float
    ) -> list[Batch]:
        """The due batches of these accounts, by provider. Each is the worker's until `release`."""
        taken = self._db.one(
            "take_batches",
            queue=queue,
            worker=worker,
            accounts=accounts,
            limit=limit,
            now=now,
            orphan_seconds=ORPHAN_SECONDS,
        )
        return [
            _batch(id.decode(), dict(zip(flat[::2], flat[1::2], strict=True)), bool(is_unwanted))
            for id, flat, is_unwanted in taken
        ]

    def release(self, batch: str, worker: str, due: float) -> None:
        self._db.one("release_batch", batch=batch, worker=worker, due=due)

    def update(self, batch: str, worker: str, event: Event | None = None, **fields: Any) -> None:
        """Raises `Refused` if the batch is another worker's now, as `leave` and `end` do."""
        packed = event and pack(event)
        self._db.one("update_batch", batch=batch, worker=worker, fields=fields, event=packed)

    def created(self, batch: str, provider_id: str, event: Event) -> bool:
        """False if the batch has been given up, or created again, meanwhile."""
        receipt = {"provider_id": provider_id, "event": pack(event)}
        return bool(self._db.one("batch_created", batch=batch, **receipt))

    def calls(self, batch: str) -> dict[str, BatchCall]:
        """Those that have not been settled, by id."""
        fields = self._db.command("HGETALL", key("batch-calls", batch))
        return {id.decode(): unpack(packed, BatchCall) for id, packed in fields.items()}

    def lines(self, batch: str, calls: Collection[str]) -> list[bytes]:
        pages = (self._db.command("HMGET", key("batch-lines", batch), *p) for p in in_pages(calls))
        return [zlib.decompress(line) for page in pages for line in page if line]

    def known_provider_ids(self) -> set[str]:
        ids = self._db.command("ZRANGE", key("batch-timers"), 0, -1)
        reads = [("HGET", key("batch", id.decode()), "provider_id") for id in ids]
        return {known.decode() for known in self._db.commands(reads) if known}

    @staticmethod
    def end_call(
        batch: Batch, call: BatchCall, settle: Op, returned: Returned, hit: bool | None = None
    ) -> Op:
        """`hit` is whether it found the cache, if it looked."""
        return op(
            "end_batch_call",
            batch=batch.id,
            model=batch.spec.model,
            id=settle[1]["id"],
            run=call.run,
            settle=settle[1],
            returned=pack(returned),
            hit=None if hit is None else int(hit),
        )

    def leave(self, batch: str, worker: str, staying: Sequence[str]) -> None:
        """The other jobs' calls have been taken out before it was sent."""
        self._db.one("leave_batch", batch=batch, worker=worker, staying=dict.fromkeys(staying, 1))

    def end(self, batch: str, worker: str, event: Event | None = None, *, forget: bool) -> None:
        packed = event and pack(event)
        self._db.one("end_batch", batch=batch, worker=worker, event=packed, forget=forget)


def _held(lease: Lease) -> dict[str, Any]:
    return {"run": lease.run.id, "token": lease.token}


def _batch(id: str, fields: Mapping[bytes, bytes], is_unwanted: bool = False) -> Batch:
    state: Any = fields[b"state"].decode()
    return Batch(
        id,
        unpack(fields[b"spec"], BatchSpec),
        state,
        int(fields[b"size"]),
        float(fields[b"live_at"]),
        fields.get(b"provider_id", b"").decode(),
        float(fields.get(b"submitted_at", 0)),
        int(fields.get(b"faults", 0)),
        is_unwanted,
    )


def _progress(job: str, batch: Batch, steps: Mapping[bytes, bytes]) -> BatchProgress:
    counts = {place.decode(): int(count) for place, count in steps.items()}
    calls = {place[JOB_ID_CHARS:]: n for place, n in counts.items() if place.startswith(job)}
    sent = batch.submitted_at if batch.provider_id else None
    known = batch.provider_id or None
    return BatchProgress(batch.id, known, batch.spec.model, batch.state, calls, sent, batch.live_at)
