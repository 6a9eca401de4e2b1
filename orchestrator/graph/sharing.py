"""Orders a pipeline's prompts from most shared to least, so that each part is paid for once."""

from __future__ import annotations

import os
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

from warmfront.orchestrator.graph.order import Graph
from warmfront.orchestrator.graph.templates import root_of
from warmfront.orchestrator.graph.uses import values_named
from warmfront.shared.definitions.agent import Agent
from warmfront.shared.definitions.model_settings import SAMPLING
from warmfront.shared.definitions.pipeline import AnyStep, Pipeline
from warmfront.shared.text import digest

BRIEF = "{brief}"
OPENING_CHARS = 200
"""Agents whose instructions agree this far are taken to share a beginning."""
GROUPING_DEPTH = 4
READS_BY_OTHER_JOBS = 0.25
"""Gives weight to instructions that only one step of this job uses."""
_BEFORE_INSTRUCTIONS = {
    "model",
    "tools",
    "mcp_servers",
    "tool_policy",
    "thinking",
    "effort",
    "server_tools",
    "settings",
}
_NOT_CACHED = {"settings": {*SAMPLING, "stop_sequences", "enforce_schema"}}


class SystemPrompt(NamedTuple):
    """An agent's prompt, up to the message."""

    family: str
    """The same for agents whose requests agree up to their instructions."""
    common: str
    role: str
    output: str = ""
    """A digest of its result's schema."""
    mixed_outputs: bool = False
    """Whether any that it shares `common` with has another."""

    @property
    def prefix(self) -> Hashable:
        return self.family, self.common


def system_prompts(agents: Mapping[str, Agent], uses: Mapping[str, int]) -> dict[str, SystemPrompt]:
    """Each agent's system text, cut where it parts from those that it is best grouped with."""
    families: dict[str, dict[str, str]] = defaultdict(dict)
    for ref, agent in agents.items():
        roster = [one.name + one.description for one in agent.delegates]
        fields = agent.model_dump_json(include=_BEFORE_INSTRUCTIONS, exclude=_NOT_CACHED)
        family = digest(fields, *roster)
        families[family][ref] = agent.instructions if agent.instructions.strip() else ""
    found = {}
    for family, instructions in families.items():
        for group in _split(instructions, uses, 0, GROUPING_DEPTH):
            texts = {ref: agents[ref].system_text for ref in group.refs}
            # With no role and nothing to part from, an output's schema is shared too.
            whole = len(set(texts.values())) == 1 and not any(agents[ref].role for ref in texts)
            outputs = {
                ref: digest(agents[ref].model_dump_json(include={"output"})) for ref in texts
            }
            is_mixed = len(set(outputs.values())) > 1
            for ref, text in texts.items():
                cut = len(text) if whole else group.chars
                found[ref] = SystemPrompt(family, text[:cut], text[cut:], outputs[ref], is_mixed)
    return found


class _Group(NamedTuple):
    refs: list[str]
    chars: int
    """How much of their instructions they share."""
    saving: float


def _split(
    texts: Mapping[str, str], uses: Mapping[str, int], start: int, depth: int
) -> list[_Group]:
    """Those that go on alike from `start` form one group, unless smaller ones save more."""
    alike: dict[str, dict[str, str]] = defaultdict(dict)
    for ref, text in texts.items():
        alike[text[start : start + OPENING_CHARS]][ref] = text
    groups = []
    for members in alike.values():
        distinct = set(members.values())
        chars, reads = _common_length(distinct), sum(map(uses.__getitem__, members)) - 1
        together = _Group(list(members), chars, chars * (reads + READS_BY_OTHER_JOBS))
        apart = _split(members, uses, chars, depth - 1) if depth and len(distinct) > 1 else []
        groups += apart if sum(group.saving for group in apart) > together.saving else [together]
    return groups


def _common_length(texts: set[str]) -> int:
    common = os.path.commonprefix(list(texts))
    if all(text[len(common) :][:1] in ("", "\n") for text in texts):
        return len(common)
    # At a line's end if that loses little, or else at a sentence's or a word's.
    for boundary in ("\n", ". ", " "):
        if (cut := common.rfind(boundary) + 1) >= len(common) * 0.9:
            return cut
    return len(common)


def sections(pipeline: Pipeline, graph: Graph) -> dict[str, list[str]]:
    """For each step, the values that may go ahead of its task, the most widely used first."""
    used = {name: _values_used(step, graph) for name, step in graph.steps.items() if step.cast}
    popularity = Counter(path for paths in used.values() for path in paths)

    def rank(path: str) -> tuple[int, int, str]:
        return -popularity[path], graph.index.get(root_of(path), -1), path

    brief = [BRIEF] if pipeline.brief.strip() else []
    return {name: [*brief, *sorted(paths, key=rank)] for name, paths in used.items()}


def _values_used(step: AnyStep, graph: Graph) -> list[str]:
    source, named = step.map_source, values_named(step)
    roots = {root_of(path) for path in [*named, source or ""]}
    roots |= {graph.loop_of[root].name for root in roots if root in graph.loop_of}
    return [*named, *(need for need in step.needs if need not in roots)]


class Readers:
    """How many runs begin with each prefix and each run of sections after it."""

    def __init__(self, prompts: Iterable[tuple[Hashable, Sequence[str], int]]) -> None:
        self._counts: Counter[int] = Counter()
        for prefix, names, runs in prompts:
            for opening in _openings(prefix, names):
                self._counts[opening] += runs

    def partings(self, prefix: Hashable, names: Sequence[str]) -> list[int]:
        """After how many of these sections some of the other readers part from them."""
        counts = [*(self._counts[opening] for opening in _openings(prefix, names)), 0]
        return [n for n in range(1, len(names) + 1) if counts[n] > max(1, counts[n + 1])]

    def shares_prefix(self, prefix: Hashable) -> bool:
        return self._counts[hash((prefix,))] > 1


def _openings(prefix: Hashable, names: Sequence[str]) -> list[int]:
    openings = [hash((prefix,))]
    for name in names:
        openings.append(hash((openings[-1], name)))
    return openings


def input_outweighs_instructions(
    siblings: Collection[SystemPrompt], first_section_chars: int
) -> bool:
    """Whether unlike agents save more by sharing their input than by caching their instructions."""
    unlike = len({system.common for system in siblings}) > 1
    longest = max(len(system.common) for system in siblings)
    return unlike and first_section_chars > max(longest, 10 * OPENING_CHARS)
