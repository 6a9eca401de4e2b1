"""Empties a Redis between two tests, under a worker that goes on running."""

from warmfront.shared.store.connection import Connection
from warmfront.shared.store.keys import CELERY_PREFIX, PREFIX, key

_KEPT = tuple(name.encode() for name in (CELERY_PREFIX, key("workers", ""), key("private-queues")))


def clear(db: Connection) -> None:
    if names := [name for name in db.command("KEYS", f"{PREFIX}*") if not name.startswith(_KEPT)]:
        db.command("DEL", *names)
