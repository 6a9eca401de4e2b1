"""Which items' documents a map puts ahead of its task, for other maps to read from the cache.

That costs a cache write for each, and what the map's items share then comes after the document,
where every item pays for it in full. So it is done item by item, where it is the cheaper way.
"""

from __future__ import annotations

import contextlib
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

from warmfront.orchestrator.graph import templates
from warmfront.orchestrator.graph.uses import item_paths
from warmfront.orchestrator.pipeline.layout import Layout, split_task
from warmfront.orchestrator.pipeline.plan import Plan
from warmfront.orchestrator.pipeline.prompts import Prompt, Section
from warmfront.shared.catalogue import Catalogue
from warmfront.shared.catalogue.models import Model
from warmfront.shared.definitions.pipeline import AnyStep, Step
from warmfront.shared.definitions.policies import Ttl
from warmfront.shared.errors import InvalidRequest
from warmfront.shared.records.messages import Media
from warmfront.shared.store import Store
from warmfront.shared.text import CHARS_PER_TOKEN

HEADING = Section.of("The task below names these documents.")
ITEM_SECONDS = 30
"""How long an item is taken to run, to tell whether another map comes to it while it is cached."""
VALUE_TOKENS, ITEM_TOKENS = 1_000, 150
"""Guesses at what a later step is shown: a value, and each item of a map's output."""


@dataclass(frozen=True)
class _Reader:
    """A map that is sent an item's documents."""

    step: Step
    tail_tokens: float
    """What its items share, and would come after the documents."""
    lag_seconds: float
    """How long after this wave begins it has come to its last item."""


@dataclass(frozen=True)
class _Item:
    reader: _Reader
    place: int
    layout: Layout
    """With its documents first."""
    documents: tuple[Media, ...]
    later: list[_Reader]


class ItemDocuments:
    def __init__(self, store: Store, catalogue: Catalogue, plan: Plan) -> None:
        self._store, self._catalogue, self._plan = store, catalogue, plan
        self._maps = plan.cached_maps

    def layouts(
        self, prompts: Sequence[Prompt], layouts: Mapping[str, Layout], now: float
    ) -> dict[tuple[str, int], Layout]:
        """By step and place, for the items whose documents go first."""
        in_wave, by_share = {prompt.step.name for prompt in prompts}, defaultdict(list)
        for prompt in prompts if len(self._maps) > 1 else ():
            if prompt.step.name in self._maps:
                for item in self._items(prompt, layouts[prompt.step.name], in_wave):
                    by_share[item.layout.share].append(item)
        warm = self._store.prefix_cache.warm_ttls(list(by_share), now) if by_share else []
        found = {}
        for items, ttl in zip(by_share.values(), warm, strict=True):
            if self._pays(items, is_warm=bool(ttl)):
                for item in items:
                    readers = (*item.layout.readers, len(items))
                    found[item.reader.step.name, item.place] = replace(item.layout, readers=readers)
        return found

    def _items(self, prompt: Prompt, layout: Layout, in_wave: set[str]) -> Iterable[_Item]:
        plan, step = self._plan, self._maps[prompt.step.name]
        peers = [other for other in self._maps.values() if self._are_alike(step, other)]
        columns = zip(*(plan.sections[peer.name] for peer in peers), strict=False)
        common = [names[0] for names in takewhile(lambda names: len(set(names)) == 1, columns)]
        count = sum(name in prompt.sections for name in common)
        head, tail = layout.shared[:count], layout.shared[count:]
        role = prompt.system.role.strip() if prompt.runs == 1 else ""
        tokens = (len(role) + sum(section.chars for section in tail)) / CHARS_PER_TOKEN
        reader = _Reader(step, tokens, _seconds(step, prompt.runs))
        sure = (p for p in peers if not (p.when or p.approval or p.name in in_wave))
        after = (peer for peer in sure if plan.depth[peer.name] > plan.depth[step.name])
        later = [self._foreseen(peer, reader, len(common), prompt.runs) for peer in after]
        cuts = (count, count + 1) if count else (1,)
        for place, parts in prompt.item_parts.items():
            if documents := _documents(parts):
                shared = [*head, HEADING._replace(documents=documents), *tail]
                first = replace(layout, shared=shared, cuts=cuts, role=role, has_company=True)
                readers = (len(prompt.present),) * len(cuts)
                first = replace(first, readers=readers, has_item_first=True)
                again = [one for one in later if _sent(one.step, prompt, place) == documents]
                yield _Item(reader, place, first, documents, again)

    def _are_alike(self, one: Step, other: Step) -> bool:
        prompts, cast = self._plan.system_prompts, self._plan.cast
        prefixes = {prompts[cast(step.name)[0]].prefix for step in (one, other)}
        return one.map_source == other.map_source and len(prefixes) == 1

    def _foreseen(self, step: Step, first: _Reader, common: int, items: int) -> _Reader:
        plan = self._plan
        role = plan.system_prompts[plan.cast(step.name)[0]].role
        tokens = (len(role) + len(split_task(step.task)[0])) / CHARS_PER_TOKEN
        for path in plan.sections[step.name][common:]:
            is_map = path in plan.steps and plan.steps[path].map_source
            tokens += items * ITEM_TOKENS if is_map else VALUE_TOKENS
        waves = plan.depth[step.name] - plan.depth[first.step.name]
        return _Reader(step, tokens, waves * first.lag_seconds + _seconds(step, items))

    def _pays(self, items: Sequence[_Item], *, is_warm: bool) -> bool:
        first = min(items, key=lambda item: item.reader.lag_seconds)
        agent = first.reader.step.cast[0]
        try:
            model: Model = self._catalogue[agent.model]
        except InvalidRequest:
            return False  # Only the workers have been told of this model.
        tokens = sum(media.tokens for media in first.documents)
        prefix = first.layout.shared_chars / CHARS_PER_TOKEN
        if prefix < model.min_cache_tokens:
            return False
        ttl: Ttl = "1h" if agent.cache.ttl == "1h" else "5m"
        rates, expiry = model.rates(prefix), first.reader.lag_seconds + model.lifetime(ttl)
        readers = [*(item.reader for item in items), *first.later]
        in_time = sum(reader.lag_seconds <= expiry for reader in readers)
        writes = len(readers) - in_time + (not is_warm)
        cached = writes * rates.write(ttl) + (len(readers) - writes) * rates.cache_read
        tails = sum(reader.tail_tokens for reader in readers) * (rates.input - rates.cache_read)
        return tokens * cached + tails < tokens * len(readers) * rates.input


def _seconds(step: Step, items: int) -> float:
    return math.ceil(items / step.concurrency) * ITEM_SECONDS


def _documents(parts: Iterable[templates.Content]) -> tuple[Media, ...]:
    return tuple(dict.fromkeys(media for part in parts for media in part.documents))


def _sent(step: AnyStep, prompt: Prompt, place: int) -> tuple[Media, ...]:
    """What another map over the same list sends of this item."""
    assert prompt.items
    with contextlib.suppress(InvalidRequest):
        named = (templates.item_at(path, place, prompt.items[place]) for path in item_paths(step))
        return _documents(map(templates.content_of, named))
    return ()
