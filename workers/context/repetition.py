"""Notices a model that keeps making the same calls and getting the same results."""

from __future__ import annotations

from typing import NamedTuple

from warmfront.shared.text import digest
from warmfront.workers.context.entries import Entry
from warmfront.workers.context.recent import real_call, signature_of

REMEMBERED = 32


class Repetition(NamedTuple):
    seen: dict[str, tuple[int, int]] = {}  # noqa: RUF012 (it is copied before each change)
    """For each recent call and result: how often it has come since anything new did, and when."""
    tool: str = ""
    times: int = 0
    """Of the latest one."""

    def after(self, result: Entry) -> Repetition:
        assert result.call
        media = (getattr(block, "ref", "") for block in result.blocks)
        name = digest(signature_of(result), result.whole, *filter(None, media))
        if name in self.seen:
            seen = dict(self.seen)
            times, turn = seen.pop(name)
            times += turn != result.turn  # Calls of one reply were made without seeing each other.
        else:
            seen = {other: (0, turn) for other, (_, turn) in list(self.seen.items())[-REMEMBERED:]}
            times = 1
        seen[name] = times, result.turn
        return Repetition(seen, real_call(result.call).name, times)
