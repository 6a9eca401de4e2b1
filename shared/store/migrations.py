"""Brings what an earlier release stored up to the current format.

Each migration only adds, and can be repeated. The format's number is written last, so one that a
crash interrupts is simply run again.
"""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache

import msgpack

from warmfront.shared.records.jobs import JobSpec, RunSpec
from warmfront.shared.records.usage import Usage
from warmfront.shared.store import ledger
from warmfront.shared.store.connection import FORMAT, Command, Connection, pack, unpack
from warmfront.shared.store.jobs import indexes_of
from warmfront.shared.store.keys import key
from warmfront.shared.store.runs import batches
from warmfront.shared.store.sessions import session_index_names
from warmfront.shared.store.spending import payer_field
from warmfront.shared.store.workers import PRIVATE_SUFFIX

PAGE = 500


def migrate(db: Connection, patience_seconds: float | None = None) -> None:
    stored = db.patiently(lambda client: client.get(key("format")), patience_seconds)
    if stored == b"1":
        for start in range(0, db.command("ZCARD", key("index", "all")), PAGE):
            jobs = db.command("ZRANGE", key("index", "all"), start, start + PAGE - 1)
            fields = ("spec", "queue", "created", "ended", "indexes")
            rows = db.commands([("HMGET", key("job", job.decode()), *fields) for job in jobs])
            changes = [command for row in rows if row[0] for command in _from_format_1(*row)]
            changes += _spending(db, [unpack(row[0], JobSpec) for row in rows if row[0]], start)
            # Another process may have finished, and begun to move these jobs to the archive.
            if db.command("GET", key("format")) != b"1":
                break
            db.commands(changes)
        else:
            db.commands(list(_session_indexes(db)))
            db.commands([("SET", key("format"), FORMAT), ("DEL", key("index", "ended"))])
    db.check_format(patience_seconds)


def _from_format_1(
    spec: bytes, queue: bytes, created: bytes, ended: bytes | None, indexes: bytes
) -> Iterator[Command]:
    """Jobs and sessions gain an owner, labels an exact index, and sessions their agent and caps."""
    job = unpack(spec, JobSpec)
    owner, names = _owner_of(queue), indexes_of(job)
    for name in set(msgpack.unpackb(indexes)) - set(names):
        yield "ZREM", key("index", name), job.id
    yield from (("ZADD", key("index", name), created, job.id) for name in names)
    packed = msgpack.packb(names, use_bin_type=False)
    yield "HSET", key("job", job.id), "owner", owner, "indexes", packed
    if ended:
        yield "ZADD", key("index", f"ended={owner}"), ended, job.id
        yield "ZADD", key("to-pack"), ended, job.id
    if job.session:  # The jobs come oldest first, so the latest has the last word.
        session = key("session", job.session)
        yield "HSET", session, "agent", job.name, "owner", owner
        if job.labels:
            yield "HSET", session, "labels", pack(job.labels)
        yield "ZADD", key("index", f"sessions={owner}"), created, job.session
        if any(scope.caps for scope in job.scopes if scope.kind in ("tenant", "job")):
            caps = (scope.caps for scope in job.scopes if scope.kind in ("tenant", "job"))
            yield "HSET", session, "caps", pack({n: cap for one in caps for n, cap in one.items()})


def _spending(db: Connection, jobs: Sequence[JobSpec], number: int) -> Iterator[Command]:
    """Format 1 kept it by run. Each counts towards its agent's model, in the hour that it began."""
    model_of = cache(
        lambda ref: json.loads(db.command("GET", key("blob", ref)) or "{}").get("model")
    )
    members = db.commands([("SMEMBERS", key("runs", job.id)) for job in jobs])
    job_of = {run.decode(): job for job, runs in zip(jobs, members, strict=True) for run in runs}
    lines: dict[tuple[int, bytes], Usage] = defaultdict(Usage)
    for runs in batches(job_of):
        for fields in db.commands([("HGETALL", key("run", run)) for run in runs]):
            for kind, usage in ledger.by_kind(ledger.breakdown(fields)).items():
                run = unpack(fields[b"spec"], RunSpec)
                payer = payer_field(ledger.Payer.of(run, job_of[run.id]))
                line = pack((payer, model_of(run.agent) or "unknown", "live", kind))
                lines[int(fields[b"started"]) // (1000 * ledger.HOUR_SECONDS), line] += usage
    for (hour, line), usage in lines.items():
        page, state = f"{hour}-0-{number}", ("charges", 1, "changed", 0, "unsaved", 0)
        yield "HSET", key("spending", page), line, pack(ledger.counters(usage)), *state
        yield "ZADD", key("spending"), hour, page


def _session_indexes(db: Connection) -> Iterator[Command]:
    """By tenant and label. One whose jobs were deleted belongs to the queue that kept it warm."""
    found = db.command("ZRANGE", key("index", "sessions"), 0, -1, "WITHSCORES")
    pairs = list(zip(found[::2], found[1::2], strict=True))
    fields = ("owner", "timers", "tenant", "labels")
    rows = db.commands([("HMGET", key("session", s.decode()), *fields) for s, _ in pairs])
    for (session, used), (owner, queue, tenant, packed) in zip(pairs, rows, strict=True):
        name, labels = key("session", session.decode()), unpack(packed, dict) if packed else {}
        if not owner and queue:
            yield "HSET", name, "owner", _owner_of(queue)
            yield "ZADD", key("index", f"sessions={_owner_of(queue)}"), used, session
        indexes = session_index_names(tenant and tenant.decode(), labels)
        yield "HSET", name, "indexes", pack(indexes), "used", int(float(used))
        yield from (("ZADD", key("index", index), used, session) for index in indexes)


def _owner_of(queue: bytes) -> str:
    return PRIVATE_SUFFIX.sub("", queue.decode())
