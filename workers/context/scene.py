"""What a layer sees."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from warmfront.shared.definitions.policies import ContextPolicy
from warmfront.workers.context.entries import Entry, total_tokens
from warmfront.workers.context.view import View

RECENT_TURNS = 60
"""No result is recent after so many model calls, however few have come since."""


@dataclass(frozen=True)
class Scene:
    """The prompt as the earlier layers would leave it."""

    entries: Sequence[Entry]
    protected: frozenset[int]
    """The objective, the current request, the latest results, and documents in use."""
    policy: ContextPolicy
    view: View
    """The session as it is, before any of the proposed edits."""

    @cached_property
    def tokens(self) -> int:
        """Of the entries, by our estimate."""
        return total_tokens(self.entries)

    @property
    def last_note_id(self) -> int:
        """The entry that a new note on the past follows: the last such note, or the objective."""
        notes = (
            e for e in reversed(self.entries) if e.kind in ("summary", "history", "rehydration")
        )
        return next(notes, self.entries[0]).id

    def older_than(self, position: int) -> list[Entry]:
        """What can leave if all from this position on stays.

        The part that stays is unbroken, reaches back to the oldest protected result, and keeps
        the user's message that its first reply was working on.
        """
        entries = self.entries
        results = (n for n, e in enumerate(entries[:position]) if e.call and e.id in self.protected)
        position = next(results, position)
        while entries[position].call or entries[position].kind == "nudge":
            position -= 1
        asked = (e.id for e in reversed(entries[: position + 1]) if e.kind == "user")
        staying = self.protected | {next(asked, entries[0].id)}
        return [entry for entry in entries[:position] if entry.id not in staying]


def protected_ids(view: View, keep_results: int) -> frozenset[int]:
    kept = [view.entries[0].id, view.entries[-1].id]
    if view.progress:
        kept.append(view.progress.request_id)
    # Reading something back must not push newer work out, so those have an allowance apart.
    fresh = read_back = 0
    for entry in reversed(view.entries):
        if entry.call:
            is_old = fresh >= keep_results or entry.turn < view.turn - RECENT_TURNS
            if is_old and entry.id < view.fence_id:
                break
            kept.append(entry.id)
            is_spare = entry.reads_back and read_back < keep_results
            fresh, read_back = fresh + (not is_spare), read_back + is_spare
    return frozenset(kept)
