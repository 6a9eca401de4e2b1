"""The first message of each run of a wave, and where it parts from the others'."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from warmfront.orchestrator.graph import sharing, templates
from warmfront.orchestrator.graph.order import AnyStep, check_items, map_source
from warmfront.orchestrator.graph.sharing import BRIEF, Readers, Voice
from warmfront.orchestrator.plan import Plan
from warmfront.orchestrator.values import Values
from warmfront.shared import limits
from warmfront.shared.text import digest, tagged
from warmfront.shared.work import StepState

INLINE_CHARS = 500
SHARED_TASK_CHARS = 1_000


@dataclass
class Prompt:
    """What all the runs of one step, or of one debater, have in common."""

    step: AnyStep
    agent: str
    voice: Voice
    sections: dict[str, str]
    inline: dict[str, str]
    items: list[Any] | None
    cuts: tuple[int, ...] = ()
    share: str = ""
    shared: list[str] = field(default_factory=list)
    role: str = ""
    role_in_message: bool = False
    template: str = ""

    @property
    def shared_chars(self) -> int:
        return len(self.voice.common) + sum(map(len, self.shared[: max(self.cuts, default=0)]))

    def fill(self, template: str, index: int = 0) -> str:
        def text_for(path: str) -> str:
            if path in self.inline:
                return self.inline[path]
            if path in self.sections:
                return f'the input "{path}" above'
            assert self.items is not None
            item = index if templates.root_of(path) == "index" else self.items[index]
            return templates.as_text(templates.follow(item, path))

        return templates.fill(template, text_for)

    def tasks(self) -> Iterator[str]:
        for index in range(1 if self.items is None else len(self.items)):
            text = self.fill(self.template, index)
            limits.require_within("characters in a task", len(text), limits.MESSAGE_CHARS)
            yield text if text.strip() else "(empty)"


def draft_prompt(plan: Plan, values: Values, step: AnyStep, agent: str) -> Prompt:
    """Raises `InvalidRequest` if a value lacks what the step's templates name."""
    named = templates.paths_in(step.task)
    sections, inline = {}, {}
    for path in plan.sections[step.name]:
        if path == BRIEF:
            brief = templates.fill(plan.pipeline.brief, lambda p: templates.as_text(values.at(p)))
            sections[path] = tagged("brief", brief)
        elif len(text := templates.as_text(values.at(path))) <= INLINE_CHARS and path in named:
            inline[path] = text
        else:
            sections[path] = tagged("input", text, path)
    size = sum(map(len, sections.values()))
    limits.require_within("characters of input to a step", size, limits.MESSAGE_CHARS)
    items = None
    if source := map_source(step):
        check_items(step, items := values.items(source))
    return Prompt(step, agent, plan.voices[agent], sections, inline, items)


def lay_out(plan: Plan, prompts: Sequence[Prompt], states: Mapping[str, StepState]) -> None:
    """Decide, for the prompts of one wave, what goes where and where the markers are."""
    _move_instructions_behind_input(prompts)
    readers = Readers(_all_prompts(plan, prompts, states))
    for prompt in prompts:
        voice, is_map = prompt.voice, len(prompt.items or ()) > 1
        prompt.cuts = readers.cuts(voice.prefix, list(prompt.sections))
        prompt.shared, prompt.template = list(prompt.sections.values()), prompt.step.task
        opening, rest = templates.split_before_item(prompt.step.task)
        shares_task = is_map and len(opening) >= SHARED_TASK_CHARS
        prompt.role_in_message = bool(prompt.shared or is_map)
        if is_map:
            own = [voice.role.strip(), prompt.fill(opening) if shares_task else ""]
            prompt.shared += filter(None, own)
            prompt.template = rest if shares_task else prompt.template
            prompt.cuts = tuple(sorted({*prompt.cuts[:1], len(prompt.shared)} - {0}))
        elif prompt.role_in_message:
            prompt.role = voice.role.strip()
        if readers.shares_prefix(voice.prefix):
            first_cut = prompt.shared[: min(prompt.cuts, default=0)]
            prompt.share = digest(voice.family, voice.common, *first_cut)


def _move_instructions_behind_input(prompts: Sequence[Prompt]) -> None:
    by_opening: dict[tuple[str, str], list[Prompt]] = defaultdict(list)
    for prompt in prompts:
        if prompt.sections and prompt.items is None:
            by_opening[prompt.voice.family, next(iter(prompt.sections))].append(prompt)
    for siblings in by_opening.values():
        common = [n for n in siblings[0].sections if all(n in p.sections for p in siblings)]
        chars = sum(len(siblings[0].sections[name]) for name in common)
        if sharing.input_outweighs_instructions([prompt.voice for prompt in siblings], chars):
            for prompt in siblings:
                family, instructions, role = prompt.voice
                prompt.voice = Voice(family, "", instructions + role)


def _all_prompts(
    plan: Plan, prompts: Sequence[Prompt], states: Mapping[str, StepState]
) -> Iterator[tuple[Any, list[str], int]]:
    """This wave's as they are, and the other steps' as far as they can be foreseen."""
    drafted = {(prompt.step.name, prompt.agent) for prompt in prompts}
    short = {path for prompt in prompts for path in prompt.inline}
    for prompt in prompts:
        runs = 1 if prompt.items is None else len(prompt.items)
        yield prompt.voice.prefix, list(prompt.sections), runs
    for name, state in states.items():
        names = [path for path in plan.sections[name] if path not in short]
        for agent in plan.casts[state.index]:
            if (name, agent) not in drafted:
                yield plan.voices[agent].prefix, names, 1
