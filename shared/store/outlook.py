"""How long a Redis with no archive can go on taking work."""

from __future__ import annotations

import math

from warmfront.shared.catalogue import DAY_SECONDS
from warmfront.shared.store.connection import Connection
from warmfront.shared.store.keys import key

SHORTEST_SAMPLE_SECONDS = 60


def days_left(db: Connection, retention_days: float | None) -> float | None:
    """At the last day's rate of jobs, each as large as the average. `None` if it cannot be told."""
    facts, now, index = db.server_info(), db.now(), key("index", "all")
    most = facts.get("maxmemory") or facts.get("total_system_memory")
    count, recent, oldest = db.commands(
        [
            ("ZCARD", index),
            ("ZCOUNT", index, (now - DAY_SECONDS) * 1000, "+inf"),
            ("ZRANGE", index, 0, 0, "WITHSCORES"),
        ]
    )
    if not (most and recent):
        return None
    seconds = min(max(now - float(oldest[1]) / 1000, SHORTEST_SAMPLE_SECONDS), DAY_SECONDS)
    used, empty = facts["used_memory"], facts.get("used_memory_startup", 0)
    daily = (used - empty) / count * recent * DAY_SECONDS / seconds
    if retention_days is not None and empty + daily * retention_days < most:
        return math.inf
    return float(max(0, most - used) / daily)
