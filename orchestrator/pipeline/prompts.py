"""What each step is told: the sections that go ahead of its task, and the task itself."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from warmfront.orchestrator.graph import templates
from warmfront.orchestrator.graph.order import check_items, values_named
from warmfront.orchestrator.graph.sharing import BRIEF, Readers, SystemPrompt
from warmfront.orchestrator.pipeline.plan import Plan
from warmfront.orchestrator.pipeline.values import Inputs, Values
from warmfront.shared import limits
from warmfront.shared.definitions.pipeline import AnyStep
from warmfront.shared.text import digest, tagged

INLINE_CHARS = 500
"""A value up to this long goes where the task names it. A longer one goes ahead of the task."""


class Section(NamedTuple):
    text: str
    ref: str
    """Its blob."""

    @classmethod
    def of(cls, text: str) -> Section:
        return cls(text, digest(text))


class SharedInput:
    """What is the same for every wave of a job."""

    def __init__(self, plan: Plan, inputs: Inputs) -> None:
        def text(path: str) -> str:
            return templates.as_text(inputs.at(path))

        self.brief = Section.of(tagged("brief", templates.fill(plan.pipeline.brief, text)))
        paths = {path for paths in plan.sections.values() for path in paths} - {BRIEF}
        given = (path for path in paths if templates.root_of(path) not in plan.steps)
        self.short_inputs = {p: value for p in given if len(value := text(p)) <= INLINE_CHARS}
        self.sections = {
            step: [path for path in paths if path not in self.short_inputs]
            for step, paths in plan.sections.items()
        }
        """As far as they can be foreseen: an output may turn out to be short."""
        self.readers = Readers(
            (plan.system_prompts[agent].prefix, names, 1)
            for step, names in self.sections.items()
            for agent in plan.cast(step)
        )


@dataclass(frozen=True)
class Prompt:
    """What all the runs of one step, or of one debater, have in common."""

    step: AnyStep
    agent: str
    system: SystemPrompt
    sections: dict[str, Section]
    inline: dict[str, str]
    items: list[Any] | None

    @property
    def runs(self) -> int:
        return 1 if self.items is None else len(self.items)

    @property
    def fingerprint(self) -> str:
        """Of the values that it was given, apart from a map's items."""
        return digest(*(section.ref for section in self.sections.values()), *self.inline.values())

    def fill(self, template: str, index: int = 0) -> str:
        def text_for(path: str) -> str:
            if path in self.inline:
                return self.inline[path]
            if path in self.sections:
                return f'the input "{path}" above'
            assert self.items is not None
            return templates.item_text(path, index, self.items[index])

        return templates.fill(template, text_for)

    def tasks(self, template: str) -> Iterator[tuple[int, str]]:
        for index in range(self.runs):
            if self.items is None or self.items[index] is not templates.GAP:
                text = self.fill(template, index)
                what = f"characters in a task of step {self.step.name!r}"
                limits.require_within(what, len(text), limits.MESSAGE_CHARS)
                yield index, text if text.strip() else "(empty)"


class PromptBuilder:
    """Drafts the prompts of one wave. They hold one copy of each section between them."""

    def __init__(self, plan: Plan, shared_input: SharedInput, values: Values) -> None:
        self.shared_input, self._plan, self._values = shared_input, plan, values
        self._sections = {BRIEF: shared_input.brief}

    def text(self, path: str) -> str:
        short = self.shared_input.short_inputs
        return short[path] if path in short else self._values.text(path)

    def draft(self, step: AnyStep, agent: str) -> Prompt:
        """Raises `InvalidRequest` if a value lacks what the step's templates name."""
        named = {path: self.text(path) for path in values_named(step)}
        inline = {path: text for path, text in named.items() if len(text) <= INLINE_CHARS}
        ahead = (path for path in self.shared_input.sections[step.name] if path not in inline)
        sections = {path: self._section(path) for path in ahead}
        size = sum(len(section.text) for section in sections.values())
        limits.require_within("characters of input to a step", size, limits.MESSAGE_CHARS)
        items = None
        if source := step.map_source:
            check_items(step, items := self._values.items(source, templates.GAP))
        return Prompt(step, agent, self._plan.system_prompts[agent], sections, inline, items)

    def _section(self, path: str) -> Section:
        if path not in self._sections:
            self._sections[path] = Section.of(tagged("input", self.text(path), path))
        return self._sections[path]
