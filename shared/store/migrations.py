"""Brings what an earlier release stored up to the current format.

Each migration only adds, and can be repeated. The format's number is written last, so one that a
crash interrupts is simply run again.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

import msgpack

from warmfront.shared.records.jobs import JobSpec
from warmfront.shared.store.connection import FORMAT, Connection, pack, unpack
from warmfront.shared.store.jobs import index_names
from warmfront.shared.store.keys import key
from warmfront.shared.store.sessions import session_index_names

Command = tuple[str | bytes | float, ...]
PAGE = 500


def migrate(db: Connection, patience_seconds: float | None = None) -> None:
    stored = db.patiently(lambda client: client.get(key("format")), patience_seconds)
    if stored == b"1":
        for start in range(0, db.command("ZCARD", key("index", "all")), PAGE):
            jobs = db.command("ZRANGE", key("index", "all"), start, start + PAGE - 1)
            fields = ("spec", "queue", "created", "ended", "indexes")
            rows = db.commands([("HMGET", key("job", job.decode()), *fields) for job in jobs])
            db.commands([command for row in rows if row[0] for command in _from_format_1(*row)])
        db.commands(list(_session_indexes(db)))
        db.commands([("SET", key("format"), FORMAT), ("DEL", key("index", "ended"))])
    db.check_format(patience_seconds)


def _from_format_1(
    spec: bytes, queue: bytes, created: bytes, ended: bytes | None, indexes: bytes
) -> Iterator[Command]:
    """Jobs and sessions gain an owner, labels an exact index, and sessions their agent and caps."""
    job = unpack(spec, JobSpec)
    owner, names = _owner_of(queue), ["all", *index_names(job.tenant, job.labels)]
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
    """An embedded client's queue ends in a random part."""
    return re.sub(r"\.[0-9a-f]{12}$", "", queue.decode())
