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
        reads = [("GET", key("trouble", one)) for one in endpoints]
        reads += [("PTTL", key("backoff", one)) for one in endpoints]
        found = self._db.commands(reads)
        stored = (unpack(data, Trouble) if data else Trouble() for data in found[: len(endpoints)])
        return [
            structs.replace(trouble, backoff_seconds=max(0, left_ms) / 1000)
            for trouble, left_ms in zip(stored, found[len(endpoints) :], strict=True)
        ]

    def record(self, endpoint: str, trouble: Trouble, seconds: float) -> None:
        lifetime = milliseconds(seconds + KEPT_SECONDS) or 1
        self._db.command("SET", key("trouble", endpoint), pack(trouble), "PX", lifetime)

    def end(self, endpoint: str) -> None:
        self._db.command("DEL", key("trouble", endpoint))
