"""What a layer sees."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from warmfront.shared.policies import ContextPolicy
from warmfront.workers.context.entries import Entry, total_tokens
from warmfront.workers.context.view import View


@dataclass(frozen=True)
class Scene:
    """The prompt as the earlier layers would leave it."""

    entries: Sequence[Entry]
    protected: frozenset[int]
    """The objective, the current request, and the latest results."""
    policy: ContextPolicy
    view: View
    """The session as it is, before any of the proposed edits."""

    @cached_property
    def tokens(self) -> int:
        """Of the entries, by our estimate."""
        return total_tokens(self.entries)

    @property
    def last_note_id(self) -> int:
        """The entry that a new note follows: the objective, or the last note after it."""
        anchor = self.entries[0]
        for entry in self.entries[1:]:
            if entry.kind in ("user", "nudge", "reply", "result"):
                break
            anchor = entry
        return anchor.id

    def removable(self, entries: Sequence[Entry]) -> list[Entry]:
        """Those of these entries that can go without parting a call from its result."""
        offered = {entry.id for entry in entries} - self.protected
        rounds, opener = [], -1
        for entry in self.entries:
            opener = opener if entry.call else entry.id  # A result goes with its reply.
            rounds.append((opener, entry))
        staying = {opener for opener, entry in rounds if entry.id not in offered}
        return [entry for opener, entry in rounds if opener not in staying]


def protected_ids(view: View, keep_results: int) -> frozenset[int]:
    kept = [view.entries[0].id, view.entries[-1].id]
    if view.progress:
        kept.append(view.progress.request_id)
    # Reading something back must not push newer work out, so those have an allowance apart.
    fresh = read_back = 0
    for entry in reversed(view.entries):
        if entry.call:
            if fresh >= keep_results and entry.id < view.fence_id:
                break
            kept.append(entry.id)
            is_spare = entry.reads_back and read_back < keep_results
            fresh, read_back = fresh + (not is_spare), read_back + is_spare
    return frozenset(kept)
