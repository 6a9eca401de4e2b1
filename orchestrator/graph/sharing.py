"""Orders a pipeline's prompts from most shared to least, so that each part is paid for once."""

from __future__ import annotations

import os
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

from warmfront.orchestrator.graph.order import AnyStep, map_source
from warmfront.orchestrator.graph.templates import ITEM_NAMES, paths_in, root_of
from warmfront.shared.agent import Agent
from warmfront.shared.pipeline import Pipeline
from warmfront.shared.text import digest

BRIEF = "{brief}"
OPENING_CHARS = 200
"""Agents whose instructions agree this far are taken to share a beginning."""
CUTS = 2
_BEFORE_INSTRUCTIONS = {"model", "tools", "mcp_servers", "tool_policy", "thinking", "effort"}


class Voice(NamedTuple):
    """An agent's prompt, up to the message."""

    family: str
    """The same for agents whose requests agree up to their instructions."""
    common: str
    role: str

    @property
    def prefix(self) -> Hashable:
        return self.family, self.common


def voices(agents: Mapping[str, Agent]) -> dict[str, Voice]:
    """Each agent's system text, cut where it parts from those that begin like it."""
    alike: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    for ref, agent in agents.items():
        roster = [one.name + one.description for one in agent.delegates]
        family = digest(agent.model_dump_json(include=_BEFORE_INSTRUCTIONS), *roster)
        alike[family, agent.system_text[:OPENING_CHARS]][ref] = agent.system_text
    found = {}
    for (family, _), texts in alike.items():
        cut = _common_length(set(texts.values()))
        for ref, text in texts.items():
            own_cut = min(cut, len(agents[ref].instructions)) if agents[ref].role else cut
            found[ref] = Voice(family, text[:own_cut], text[own_cut:])
    return found


def _common_length(texts: set[str]) -> int:
    common = os.path.commonprefix(list(texts))
    if all(text[len(common) :][:1] in ("", "\n") for text in texts):
        return len(common)
    # At a line's end if that loses little, or else at a sentence's or a word's.
    for boundary in ("\n", ". ", " "):
        if (cut := common.rfind(boundary) + 1) >= len(common) * 0.9:
            return cut
    return len(common)


def sections(pipeline: Pipeline) -> dict[str, list[str]]:
    """For each step, the values that may go ahead of its task, the most widely used first."""
    used = {step.name: _values_used(step) for step in pipeline.steps}
    popularity = Counter(path for paths in used.values() for path in paths)
    position = {step.name: n for n, step in enumerate(pipeline.steps)}

    def rank(path: str) -> tuple[int, int, str]:
        return -popularity[path], position.get(root_of(path), -1), path

    brief = [BRIEF] if pipeline.brief.strip() else []
    return {name: [*brief, *sorted(paths, key=rank)] for name, paths in used.items()}


def _values_used(step: AnyStep) -> list[str]:
    source = map_source(step)
    named = [path for path in paths_in(step.task) if not (source and root_of(path) in ITEM_NAMES)]
    roots = {root_of(path) for path in [*named, source or ""]}
    return [*named, *(need for need in dict.fromkeys(step.needs) if need not in roots)]


class Readers:
    """How many runs begin with each prefix and each run of sections after it."""

    def __init__(self, prompts: Iterable[tuple[Hashable, Sequence[str], int]]) -> None:
        self._counts: Counter[int] = Counter()
        for prefix, names, runs in prompts:
            for opening in _openings(prefix, names):
                self._counts[opening] += runs

    def cuts(self, prefix: Hashable, names: Sequence[str]) -> tuple[int, ...]:
        """The points after which some of the other readers part from this prompt."""
        counts = [*(self._counts[opening] for opening in _openings(prefix, names)), 0]
        parting = [n for n in range(1, len(names) + 1) if counts[n] > max(1, counts[n + 1])]
        return tuple(parting[-CUTS:])

    def shares_prefix(self, prefix: Hashable) -> bool:
        return self._counts[hash((prefix,))] > 1


def _openings(prefix: Hashable, names: Sequence[str]) -> list[int]:
    openings = [hash((prefix,))]
    for name in names:
        openings.append(hash((openings[-1], name)))
    return openings


def input_outweighs_instructions(siblings: Collection[Voice], first_section_chars: int) -> bool:
    """Whether unlike agents save more by sharing their input than by caching their instructions."""
    unlike = len({voice.common for voice in siblings}) > 1
    longest = max(len(voice.common) for voice in siblings)
    return unlike and first_section_chars > max(longest, 10 * OPENING_CHARS)
