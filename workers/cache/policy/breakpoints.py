"""Where a request's cache markers go."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from warmfront.shared.catalogue.models import Model
from warmfront.shared.definitions.policies import Ttl
from warmfront.workers.context.entries import Entry, block_tokens, total_tokens
from warmfront.workers.context.view import View

NEAR_MINIMUM = 0.7
"""Our count is an estimate, and a marker that falls short is ignored free of charge."""

Place = tuple[int, int]
"""An entry's position, and how many of its blocks come before the marker."""


@dataclass(frozen=True)
class Lifetimes:
    shared: Ttl = "5m"
    own: Ttl = "5m"


@dataclass(frozen=True)
class Markers:
    prefix: Ttl | None = None
    places: dict[Place, Ttl] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.prefix or self.places)

    @property
    def longest(self) -> Ttl:
        return "1h" if "1h" in (self.prefix, *self.places.values()) else "5m"


def place_markers(
    view: View, entries: Sequence[Entry], model: Model, ttls: Lifetimes, *, mark_tail: bool
) -> Markers:
    """By priority: the tail, the shared prefix, the last point still cached, shared input."""
    # A longer lifetime may not follow a shorter one.
    shared_ttl: Ttl = "1h" if ttls.own == "1h" else ttls.shared
    least = model.min_cache_tokens * NEAR_MINIMUM / view.scale
    fixed, first = view.fixed_tokens, entries[0]
    wanted: list[tuple[Place | None, Ttl, int]] = []

    def through(position: int) -> None:
        size = fixed + total_tokens(entries[: position + 1])
        wanted.append(((position, len(entries[position].blocks)), ttls.own, size))

    if mark_tail:
        through(len(entries) - 1)
    wanted.append((None, shared_ttl, view.head.tokens))
    if mark_tail and (cached := _last_cached(view, entries, model.lookback)) is not None:
        through(cached)
    for cut in reversed(first.cuts):
        wanted.append(((0, cut), ttls.own, fixed + sum(map(block_tokens, first.blocks[:cut]))))
    if mark_tail and len(entries) > 1:
        through(0)  # The objective survives every rewrite.

    fitting = {place: ttl for place, ttl, size in wanted if size >= least and size > 0}
    chosen = dict(list(fitting.items())[: model.markers])
    prefix = chosen.pop(None, None)
    return Markers(prefix, {place: ttl for place, ttl in chosen.items() if place})


def _last_cached(view: View, entries: Sequence[Entry], lookback: int) -> int | None:
    """The end of the latest request that still stands, if the tail's marker cannot see it."""
    position = min(view.intact, len(entries) - 1)
    # A request that got an empty reply has no reply to show where it ended.
    is_whole = view.last_call is not None and position == view.last_call.fingerprint.entries
    while (
        position > 0
        and not is_whole
        and not (entries[position].kind == "reply" and entries[position - 1].kind != "reply")
    ):
        position -= 1
    return position - 1 if position and positions(entries[position:]) >= lookback else None


def positions(entries: Sequence[Entry]) -> int:
    """Blocks, counted one by one: platforms differ in whether a run of tool blocks is one."""
    return sum(1 if entry.call else len(entry.blocks) for entry in entries)


def out_of_reach(entries: Sequence[Entry], sent: int, markers: Markers, lookback: int) -> bool:
    """Whether no marker is near enough to find what the last request cached."""
    later = [position for position, _ in markers.places if position >= sent - 1]
    return not later or positions(entries[sent : min(later) + 1]) >= lookback
