"""Which endpoints are in trouble, for the runs that have another model to go to."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec import Struct, structs

from warmfront.shared.store.connection import Connection, milliseconds, pack, unpack
from warmfront.shared.store.keys import key

KEPT_SECONDS = 120
"""After its time is up, so that one more fault counts as the same trouble."""


class Trouble(Struct, frozen=True, omit_defaults=True):
    """Times are by the client's clock."""

    since: float = 0
    until: float = 0
    """When the endpoint is next worth a try."""
    faults: int = 0
    is_quota: bool = False
    backoff_seconds: float = 0
    """For how long every worker's calls to it are held back just now."""


class Troubles:
    def __init__(self, db: Connection) -> None:
        self._db = db

    def of(self, endpoints: Sequence[str]) -> list[Trouble]:
        reads = [
            read
            for one in endpoints
            for read in (
                ("GET", key("trouble", one)),
                ("PTTL", key("backoff", one)),
                ("HGET", key("outage", one), "probe_at"),
            )
        ]
        (seconds, micros), *found = self._db.commands([("TIME",), *reads])
        now_ms, troubles = int(seconds) * 1000 + int(micros) / 1000, []
        for data, left_ms, probe_at in zip(found[::3], found[1::3], found[2::3], strict=True):
            held_ms = max(0, left_ms, float(probe_at or 0) - now_ms)
            trouble = unpack(data, Trouble) if data else Trouble()
            troubles.append(structs.replace(trouble, backoff_seconds=held_ms / 1000))
        return troubles

    def record(self, endpoint: str, trouble: Trouble, seconds: float) -> None:
        lifetime = milliseconds(seconds + KEPT_SECONDS) or 1
        self._db.command("SET", key("trouble", endpoint), pack(trouble), "PX", lifetime)

    def end(self, endpoint: str) -> None:
        self._db.command("DEL", key("trouble", endpoint))
