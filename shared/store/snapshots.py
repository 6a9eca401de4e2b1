"""A Redis key as plain data, which answers the commands that read it as Redis would."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from msgspec import Struct

T = TypeVar("T")


class Snapshot(Struct, frozen=True, array_like=True):
    """Any version of Redis or Valkey can be given this back, which is not so of its own dumps."""

    type: str
    items: list[bytes]
    """A hash's and a sorted set's come in pairs, and a stream's in threes: id, field and value."""

    @property
    def pairs(self) -> dict[bytes, bytes]:
        return dict(zip(self.items[::2], self.items[1::2], strict=True))


MISSING = Snapshot("none", [])


def _bytes(word: object) -> bytes:
    return word if isinstance(word, bytes) else str(word).encode()


def _between(items: list[T], start: int, stop: int) -> list[T]:
    start, stop = (int(end) + len(items) * (int(end) < 0) for end in (start, stop))
    return items[max(0, start) : max(0, stop + 1)]


def _fields(key: Snapshot, *names: object) -> list[bytes | None]:
    pairs = key.pairs
    return [pairs.get(_bytes(name)) for name in names]


def _item(key: Snapshot, index: int) -> bytes | None:
    return key.items[int(index)] if -len(key.items) <= int(index) < len(key.items) else None


def _scored(key: Snapshot, low: Any, high: Any, _: str, skip: int, count: int) -> list[bytes]:
    found = [name for name, at in key.pairs.items() if float(low) <= float(at) <= float(high)]
    return found[skip : skip + count]


def _stream(key: Snapshot) -> list[tuple[bytes, dict[bytes, bytes]]]:
    threes = zip(*(key.items[n::3] for n in range(3)), strict=True)
    return [(at, {field: value}) for at, field, value in threes]


READS: dict[object, Callable[..., Any]] = {
    "EXISTS": lambda key: int(key is not MISSING),
    "GET": lambda key: _item(key, 0),
    "HGET": lambda key, field: _fields(key, field)[0],
    "HMGET": _fields,
    "HGETALL": lambda key: key.pairs,
    "HEXISTS": lambda key, field: _bytes(field) in key.pairs,
    "HKEYS": lambda key: key.items[::2],
    "HVALS": lambda key: key.items[1::2],
    "HLEN": lambda key: len(key.items) // 2,
    "LLEN": lambda key: len(key.items),
    "LINDEX": _item,
    "LRANGE": lambda key, start, stop: _between(key.items, start, stop),
    "SCARD": lambda key: len(key.items),
    "SMEMBERS": lambda key: set(key.items),
    "SISMEMBER": lambda key, member: int(_bytes(member) in key.items),
    "ZCARD": lambda key: len(key.items) // 2,
    "ZSCORE": lambda key, member: (at := _fields(key, member)[0]) and float(at),
    "ZRANGE": lambda key, start, stop: _between(key.items[::2], start, stop),
    "ZREVRANGE": lambda key, start, stop: _between(key.items[-2::-2], start, stop),
    "ZRANGEBYSCORE": _scored,
    "XRANGE": lambda key, *whole: _stream(key),
}
"""Each takes the key and the command's other words. ZRANGEBYSCORE needs a LIMIT, and XRANGE gives
the whole stream."""
