"""What has been observed of an agent's sessions, for the decisions that depend on it."""

from __future__ import annotations

from typing import NamedTuple


class Wait(NamedTuple):
    """A wait for a person: how long it took or, if it has not ended, how long it has lasted."""

    seconds: float
    ended: bool


class PrefixUse(NamedTuple):
    """The calls that began with a prefix, counted by the gap since the one before."""

    last_used: float | None = None
    within_5m: int = 0
    within_1h: int = 0
    """Within the model's short lifetime, and within its long one."""
    later: int = 0
    padding_words: int | None = None
    unread_writes: int = 0
    """The agent's cache writes since any of its calls last read."""

    @property
    def gaps(self) -> int:
        return self.within_5m + self.within_1h + self.later


class ToolUse(NamedTuple):
    sessions: int
    used_in: dict[str, int]
    favourites: frozenset[str]
