"""Subjects, which move as one: `job:ID` with its runs and their sessions, or a chat's `session:ID`.

The subject's name is also that of its root key, and it is in Redis exactly while that key is.
"""

from __future__ import annotations

import re
import zlib
from collections.abc import Iterable, Iterator

from msgspec import Struct

from warmfront.shared.records.jobs import JOB_ID_CHARS
from warmfront.shared.store.connection import pack, unpack
from warmfront.shared.store.keys import JOB_KINDS, PREFIX, RUN_KINDS, SESSION_KINDS
from warmfront.shared.store.snapshots import Snapshot

HEAD = ""
WHOLE_BYTES = 32_000
"""A subject up to this size is one part."""

_ID = f"[0-9a-f]{{{JOB_ID_CHARS}}}"
_KEY = re.compile(
    rf"{PREFIX}(?:(?:page|{'|'.join(JOB_KINDS + RUN_KINDS)}):({_ID})"
    rf"|(?:{'|'.join(SESSION_KINDS)}):(?:({_ID})\.\d+\.|(.*)))"
)
_ALONE = ("runs", "events", "page", "log", "trace")

Keys = dict[str, Snapshot]


class Part(Struct, frozen=True, array_like=True):
    """Keys that are read together."""

    keys: Keys
    is_whole: bool = False

    def compressed(self) -> bytes:
        return zlib.compress(pack(self), 3)

    @classmethod
    def of(cls, data: bytes) -> Part:
        return unpack(zlib.decompress(data), cls)

    @property
    def size(self) -> int:
        return sum(len(name) + sum(map(len, one.items)) for name, one in self.keys.items())


def subject_of(name: str) -> str | None:
    """Of a key, if it moves with one."""
    if not (found := _KEY.match(name)):
        return None
    return f"job:{job}" if (job := found[1] or found[2]) else f"session:{found[3]}"


def kind_listed_in(index: str) -> str:
    return "session" if index.startswith("sessions") else "job"


def part_of(name: str) -> str:
    """For a subject that is not whole. What can be long stands alone, so a list never reads it."""
    kind, _, rest = name.removeprefix(PREFIX).partition(":")
    if kind in _ALONE or (kind in (*RUN_KINDS, *SESSION_KINDS) and re.match(rf"{_ID}\.", rest)):
        return f"{kind}:{rest}"
    return HEAD


def parts_of(batches: Iterable[Keys]) -> Iterator[tuple[str, Part]]:
    """As the keys arrive, so that a large subject is never in memory at once. The head is last."""
    head: Keys = {}
    size = 0
    for keys in batches:
        head |= keys
        size += Part(keys).size
        if size > WHOLE_BYTES:
            for name in [name for name in head if part_of(name) != HEAD]:
                yield part_of(name), Part({name: head.pop(name)})
    yield HEAD, Part(head, size <= WHOLE_BYTES)
