"""Keeps each item of a map with its run, when a resume has changed the list.

A run holds all that must not be repeated or lost: its outcome, its call id, its conversation, and
whether a crash interrupted it. So the items are matched to the runs by value, and not by place.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from itertools import count

from msgspec import structs

from warmfront.orchestrator.pipeline.work import Work
from warmfront.shared.records.jobs import StepState, cheaper_run, run_id
from warmfront.shared.store import Store
from warmfront.shared.store.connection import Op, pack, unpack

UNUSED = ""
"""The key of an item that is left out. Its run never begins, so any item can take it over."""


def matched(store: Store, job: str, work: Work, state: StepState) -> tuple[StepState, list[Op]]:
    """A map's state with a run for each item, and the operations that store the matches."""
    keys = unpack(store.blobs.get(state.item_keys), list[str]) if state.item_keys else []
    before, wanted = state.offsets or range(len(keys)), work.item_keys
    offsets = assigned(keys, before, wanted)
    made = max(len(keys), max(offsets) + 1)
    keys += [UNUSED] * (made - len(keys))
    for offset, key in zip(offsets, wanted, strict=True):
        keys[offset] = key
    ref, hold = store.blobs.hold(f"job:{job}", pack(keys))
    stored = () if offsets == list(range(made)) else tuple(offsets)
    moves = _moves(store, job, state, before, offsets)
    return structs.replace(state, item_keys=ref, offsets=stored, made=made), [hold, *moves]


def assigned(keys: Sequence[str], before: Sequence[int], wanted: Sequence[str]) -> list[int]:
    """The offset of each wanted key's run. `keys` are the runs', and `before` their order."""
    pairs = enumerate(zip(before, wanted, strict=False))
    found = {place: offset for place, (offset, key) in pairs if keys[offset] == key}
    taken, spare = set(found.values()), defaultdict[str, deque[int]](deque)
    for offset, key in enumerate(keys):
        if offset not in taken:
            spare[key].append(offset)
    new = count(len(keys))
    for place, key in enumerate(wanted):
        if place not in found:
            pool = spare.get(key) or spare.get(UNUSED)
            found[place] = pool.popleft() if pool else next(new)
    return [found[place] for place in range(len(wanted))]


def _moves(
    store: Store, job: str, state: StepState, before: Sequence[int], after: Sequence[int]
) -> Iterator[Op]:
    """A run whose item has left the list has no place, and is kept in case that comes back."""
    old, new = ({offset: place for place, offset in enumerate(one)} for one in (before, after))
    places = {}
    for offset in range(state.made):
        if old.get(offset) != new.get(offset):
            name = run_id(job, state.index, state.first + offset)
            places[name] = places[cheaper_run(name)] = new.get(offset)
    for run in store.runs.records(places):
        yield store.runs.move(structs.replace(run.spec, item=places[run.spec.id]))
