"""The prompt cache. A call looks it up on arrival and changes it when its response begins."""

import threading
from dataclasses import dataclass

from warmfront.simulator.claude.prompt import TTL_1H, Marker, Prefix, Prompt
from warmfront.simulator.core import Core

LOOKBACK = 20
_SWEEP_SECONDS = 60


@dataclass(slots=True, eq=False)
class _Entry:
    ttl: int
    expires_at: float
    # The entry that this one extends.
    parent: "_Entry | None"


@dataclass(frozen=True)
class Lookup:
    """What one call reads and writes, in tokens, and what `PromptCache.commit` needs."""

    read: int
    write_1h: int
    write_5m: int
    at: float
    prefixes: list[Prefix]
    markers: list[Marker]
    # The live entries up to the longest hit, by block.
    along: dict[int, _Entry]
    evictions: int


class PromptCache:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._entries: dict[bytes, _Entry] = {}
        self._evictions = 0
        self._swept_at = 0.0
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._entries)

    def evict(self) -> None:
        with self._lock:
            self._entries.clear()
            self._evictions += 1

    def look_up(self, prompt: Prompt, minimum: int, now: float) -> Lookup:
        prefixes = prompt.prefixes
        markers = [m for m in prompt.markers if prefixes[m.block].tokens >= minimum]
        with self._lock:
            live = self._live(prefixes[: markers[-1].block + 1], now) if markers else {}
            evictions = self._evictions

        def in_reach(block: int) -> bool:
            position = prefixes[block].position
            return any(
                block <= m.block and prefixes[m.block].position - position < LOOKBACK
                for m in markers
            )

        hit = next((block for block in reversed(live) if in_reach(block)), -1)
        read = prefixes[hit].tokens if hit >= 0 else 0
        end_1h = max([read, *(prefixes[m.block].tokens for m in markers if m.ttl == TTL_1H)])
        end = prefixes[markers[-1].block].tokens if markers else 0
        along = {block: entry for block, entry in live.items() if block <= hit}
        return Lookup(read, end_1h - read, end - end_1h, now, prefixes, markers, along, evictions)

    def commit(self, lookup: Lookup) -> None:
        """Renew what was read and write what was not, both as of the call's arrival."""
        with self._lock:
            self._sweep(lookup.at)
            along = lookup.along if lookup.evictions == self._evictions else {}
            for block, entry in along.items():
                entry.expires_at = max(entry.expires_at, lookup.at + entry.ttl)
                self._entries.setdefault(lookup.prefixes[block].key, entry)

            hit = max(along, default=-1)
            parent = along.get(hit)
            for block, ttl in lookup.markers:
                key = lookup.prefixes[block].key
                if block > hit:
                    parent = self._write(key, ttl, lookup.at, parent)
                    continue
                # A marker inside what was read is free, so it buys no longer life than that has.
                before = along.get(max((b for b in along if b < block), default=-1))
                if self._core.upgrade_live_entries:
                    self._write(key, ttl, lookup.at, before)
                elif block not in along:
                    self._write(key, min(ttl, along[hit].ttl), lookup.at, before)

    def _live(self, prefixes: list[Prefix], now: float) -> dict[int, _Entry]:
        live: dict[int, _Entry] = {}
        parents: set[_Entry | None] = {None}
        for block, prefix in enumerate(prefixes):
            entry = self._entries.get(prefix.key)
            if entry is None:
                continue
            if entry.expires_at > now and (
                entry.parent in parents or self._core.entries_outlive_parents
            ):
                live[block] = entry
                parents.add(entry)
            else:
                del self._entries[prefix.key]
        return live

    def _write(self, key: bytes, ttl: int, at: float, parent: _Entry | None) -> _Entry:
        # A concurrent writer may have got here first. Its entry is kept, as others extend it.
        entry = self._entries.setdefault(key, _Entry(ttl, at, parent))
        entry.ttl = max(entry.ttl, ttl)
        entry.expires_at = max(entry.expires_at, at + ttl)
        entry.parent = parent
        return entry

    def _sweep(self, now: float) -> None:
        if now - self._swept_at >= _SWEEP_SECONDS:
            self._swept_at = now
            self._entries = {k: e for k, e in self._entries.items() if e.expires_at > now}
