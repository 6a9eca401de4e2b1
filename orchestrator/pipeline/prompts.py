"""What each agent is told: the sections that go ahead of its task, and the task itself."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from warmfront.orchestrator.graph import templates
from warmfront.orchestrator.graph.checks import check_items, require_few
from warmfront.orchestrator.graph.sharing import BRIEF, Readers, SystemPrompt
from warmfront.orchestrator.graph.templates import Content, content_of, root_of
from warmfront.orchestrator.graph.uses import item_paths, values_named
from warmfront.orchestrator.pipeline import loops
from warmfront.orchestrator.pipeline.plan import Plan
from warmfront.orchestrator.pipeline.values import Absent, Inputs, Values
from warmfront.orchestrator.pipeline.work import Work
from warmfront.shared import limits
from warmfront.shared.definitions.pipeline import WorkStep
from warmfront.shared.records.messages import Media
from warmfront.shared.text import CHARS_PER_TOKEN, digest, shorten, tagged

INLINE_CHARS = 500
"""A value up to this long goes where the task names it. A longer one goes ahead of the task."""


class Section(NamedTuple):
    text: str
    ref: str
    """Its blob."""
    documents: tuple[Media, ...] = ()

    @classmethod
    def of(cls, text: str, documents: Sequence[Media] = ()) -> Section:
        return cls(text, digest(text), tuple(documents))

    @property
    def identity(self) -> str:
        """Two documents may have one name."""
        refs = [media.ref for media in self.documents]
        return digest(self.ref, *refs) if refs else self.ref

    @property
    def chars(self) -> int:
        """With each document counted as the text that would cost as much."""
        return len(self.text) + CHARS_PER_TOKEN * sum(media.tokens for media in self.documents)


class Task(NamedTuple):
    place: int
    text: str
    documents: tuple[Media, ...]
    """Those of a map's item."""
    lead_in: str


def _is_short(content: Content) -> bool:
    return len(content.text) <= INLINE_CHARS and not content.documents


class SharedInput:
    """What is the same for every wave of a job."""

    def __init__(self, plan: Plan, inputs: Inputs) -> None:
        brief = plan.pipeline.brief
        named = {path: content_of(inputs.at(path)) for path in templates.paths_in(brief)}
        self.brief = Section.of(
            tagged("brief", templates.fill(brief, lambda path: named[path].text)),
            [media for content in named.values() for media in content.documents],
        )
        paths = {path for paths in plan.sections.values() for path in paths} - {BRIEF}
        given = ((p, content_of(inputs.at(p))) for p in paths if root_of(p) not in plan.steps)
        self.short_inputs = {path: content for path, content in given if _is_short(content)}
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
class Prompt(Work):
    """What all the runs of one step, or of one debater, have in common."""

    agent: str
    system: SystemPrompt
    sections: dict[str, Section]
    inline: dict[str, str]
    heard: dict[str, Section] | None = None
    """Set if it goes on with a loop's session, which has been given these already."""
    cue: str = ""
    feedback: dict[str, list[Any]] = field(default_factory=dict)
    """In a loop, what later maps made of each item in the last round."""

    @cached_property
    def item_parts(self) -> dict[int, list[Content]]:
        """What the task names of each item, by place."""
        paths, items = item_paths(self.step), self.items or []
        places = self.present if items else ()
        return {n: [content_of(templates.item_at(p, n, items[n])) for p in paths] for n in places}

    def _given(self, place: int) -> list[str]:
        parts = self.item_parts[place]
        return [text for one in parts for text in (one.text, *(m.ref for m in one.documents))]

    @property
    def fingerprint(self) -> str:
        return digest(*(one.identity for one in self.sections.values()), *self.inline.values())

    def shown(self, chars: int) -> str:
        def text_for(path: str) -> str:
            if section := self.sections.get(path) or (self.heard or {}).get(path):
                return shorten(section.text.partition("\n")[2].rpartition("\n")[0], chars)
            return self.inline.get(path, f"{{{{{path}}}}}")

        return templates.fill(self.step.task, text_for)

    def fill(self, template: str, index: int = 0) -> Content:
        documents: dict[str, tuple[Media, ...]] = {}

        def text_for(path: str) -> str:
            if path in self.inline:
                return self.inline[path]
            if path in self.sections or path in (self.heard or ()):
                return f'the input "{path}" above'
            assert self.items is not None
            text, documents[path] = content_of(templates.item_at(path, index, self.items[index]))
            return text

        text = templates.fill(template, text_for)
        return Content(text, tuple(dict.fromkeys(m for part in documents.values() for m in part)))

    def tasks(self, template: str, places: Iterable[int] | None = None) -> Iterator[Task]:
        for index in self.present if places is None else places:
            text, documents = self.fill(template, index)
            what = f"characters in a task of step {self.step.name!r}"
            limits.require_within(what, len(text), limits.MESSAGE_CHARS)
            said = (
                tagged("input", templates.as_text(values[index]), name)
                for name, values in self.feedback.items()
                if index < len(values) and values[index] is not None
            )
            lead_in = "\n".join([*said, self.cue]).strip()
            yield Task(index, text if text.strip() else "(empty)", documents, lead_in)


class PromptBuilder:
    """Drafts the prompts of one wave. They hold one copy of each section between them."""

    def __init__(self, plan: Plan, shared_input: SharedInput, values: Values) -> None:
        self._shared_input, self._plan, self._values = shared_input, plan, values
        self._contents: dict[Hashable, Content] = {}
        self._sections: dict[Hashable, Section] = {}

    def draft(self, step: WorkStep, agent: str, items: list[Any] | None) -> Prompt:
        """Raises `InvalidRequest` if a value lacks what the step's templates name."""
        name, graph, states = step.name, self._plan.graph, self._values.states
        named = {path: self._content(path, name) for path in values_named(step)}
        inline = {path: content.text for path, content in named.items() if _is_short(content)}
        whole, by_item = loops.feedback_for(graph, states, step)
        ahead = [
            path for path in (*self._shared_input.sections[name], *whole) if path not in inline
        ]
        shown = (path for path in ahead if path in named or self._is_worth_showing(path, name))
        sections = {path: self._section(path, name) for path in shown}
        size = sum(len(section.text) for section in sections.values())
        limits.require_within("characters of input to a step", size, limits.MESSAGE_CHARS)
        require_few([one for section in sections.values() for one in section.documents], "a step")
        if items is not None:
            check_items(step, items, chosen=True)
        heard = None
        if loops.goes_on_with_session(graph, states[name], step):
            fixed = [path for path in sections if not graph.are_in_one_loop(name, root_of(path))]
            heard = {path: sections.pop(path) for path in fixed}
        return Prompt(
            step,
            items,
            agent,
            self._plan.system_prompts[agent],
            sections,
            inline,
            heard,
            loops.cue(graph, states[name], name),
            {source: self._values.at(source, name) for source in by_item},
        )

    def _is_worth_showing(self, path: str, reader: str) -> bool:
        """A need that the task does not name is shown, unless there is nothing to tell."""
        if path == BRIEF or (state := self._values.state_of(path, reader)) is None:
            return path == BRIEF
        value = self._values.at(path, reader)
        return bool(state.failure) if isinstance(value, Absent) else value is not None

    def _content(self, path: str, reader: str) -> Content:
        if path in self._shared_input.short_inputs:
            return self._shared_input.short_inputs[path]
        if (identity := self._values.identity(path, reader)) not in self._contents:
            value = self._values.at(path, reader)
            self._contents[identity] = content_of(
                value.text if isinstance(value, Absent) else value
            )
        return self._contents[identity]

    def _section(self, path: str, reader: str) -> Section:
        if path == BRIEF:
            return self._shared_input.brief
        if (identity := self._values.identity(path, reader)) not in self._sections:
            text, documents = self._content(path, reader)
            self._sections[identity] = Section.of(tagged("input", text, path), documents)
        return self._sections[identity]
