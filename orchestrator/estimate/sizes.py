"""How long each step's prompt is likely to be, in tokens."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from warmfront.orchestrator.graph import sharing, templates
from warmfront.orchestrator.graph.order import Graph
from warmfront.orchestrator.graph.outlook import Outlook
from warmfront.orchestrator.pipeline.layout import SHARED_TASK_CHARS
from warmfront.orchestrator.pipeline.prompts import INLINE_CHARS
from warmfront.shared.definitions.agent import Agent
from warmfront.shared.definitions.pipeline import Pipeline
from warmfront.shared.text import CHARS_PER_TOKEN, estimate_tokens

PREAMBLE_TOKENS = 18
"""Every message is told the time."""
BUILT_IN_TOKENS = 65
"""The definition of `recall`."""
SECTION_TOKENS = 12
"""The tags around a value that goes ahead of the task, and the words that point to it."""
SAMPLED_ITEMS = 2_000


class Size(NamedTuple):
    shared: float
    """What every run of the step begins with."""
    own: float


def prefix_tokens(agent: Agent) -> int:
    tools = (tool.name + tool.description + str(tool.input_schema) for tool in agent.tools)
    has_recall = bool(agent.context.editing or agent.tools or agent.mcp_servers or agent.delegates)
    built_in = BUILT_IN_TOKENS * (has_recall + bool(agent.delegates))
    return estimate_tokens(agent.system_text) + sum(map(estimate_tokens, tools)) + built_in


class Sizer:
    def __init__(
        self,
        pipeline: Pipeline,
        graph: Graph,
        outlook: Outlook,
        inputs: Mapping[str, Any],
        answer_tokens: Callable[[str], float],
    ) -> None:
        self._pipeline, self._graph, self._outlook = pipeline, graph, outlook
        self._inputs, self._answer_tokens = inputs, answer_tokens
        self._sections = sharing.sections(pipeline, graph)

    def size(self, name: str, agent: Agent) -> Size:
        task, named = self._graph.steps[name].task, self._sections[name]
        sizes = {path: self._value(path) for path in named}
        ahead = {path: n for path, n in sizes.items() if n * CHARS_PER_TOKEN > INLINE_CHARS}
        shared = prefix_tokens(agent) + sum(ahead.values()) + SECTION_TOKENS * len(ahead)
        words = estimate_tokens(templates.fill(task, lambda path: ""))
        words += round(sum(n for path, n in sizes.items() if path not in ahead))
        opening = len(templates.split_before_item(task)[0])
        common = opening / CHARS_PER_TOKEN if opening >= SHARED_TASK_CHARS else 0
        own = max(0, words - common) + self._item(name) + PREAMBLE_TOKENS
        return Size(shared + common, own + estimate_tokens(agent.context.workspace_instructions))

    def _input(self, path: str) -> Any:
        return templates.follow(self._inputs[templates.root_of(path)], path)

    def _value(self, path: str) -> float:
        if path == sharing.BRIEF:
            brief = self._pipeline.brief
            return estimate_tokens(
                templates.fill(brief, lambda p: templates.as_text(self._input(p)))
            )
        root = templates.root_of(path)
        if root not in self._graph.steps:
            return _tokens(self._input(path)) if root in self._inputs else 0
        has_items = bool(self._graph.steps[root].map_source)
        return self._answer_tokens(root) * (self._outlook.extents[root].runs if has_items else 1)

    def _item(self, name: str) -> float:
        """The mean of what the task takes from an item."""
        step = self._graph.steps[name]
        if not (source := step.map_source):
            return 0
        if (root := templates.root_of(source)) in self._graph.steps:
            return self._value(root) / max(1, self._outlook.extents[name].runs)
        named = templates.paths_in(step.task)
        paths = [path for path in named if templates.root_of(path) in templates.ITEM_NAMES]
        items = self._input(source)
        # All of a short list. Of a long one, evenly spaced items.
        sample = range(0, len(items), max(1, len(items) // SAMPLED_ITEMS) | 1)
        taken = (templates.item_at(path, n, items[n]) for n in sample for path in paths)
        return sum(map(_tokens, taken)) / max(1, len(sample))


def _tokens(value: Any) -> float:
    text, documents = templates.content_of(value)
    return len(text) / CHARS_PER_TOKEN + sum(document.tokens for document in documents)
