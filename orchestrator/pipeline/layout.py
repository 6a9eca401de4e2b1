"""Arranges the prompts of one wave: what goes where, and where they part from one another."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

from warmfront.orchestrator.graph import sharing, templates
from warmfront.orchestrator.graph.sharing import Readers, SystemPrompt
from warmfront.orchestrator.pipeline.prompts import Prompt, Section, SharedInput, Task
from warmfront.shared.records.jobs import Ask, Setup
from warmfront.shared.text import digest

CUTS = 2
"""Of a request's four markers, the prefix and the tail take the others."""
SHARED_TASK_CHARS = 1_000


@dataclass(frozen=True)
class Layout:
    """A first message is `shared`, then `role`, then `template` filled in."""

    system: SystemPrompt
    shared: list[Section]
    cuts: tuple[int, ...]
    role: str
    template: str
    has_company: bool
    """Whether any other run of the job begins in the same way."""
    readers: tuple[int, ...] = ()
    has_item_first: bool = False
    """Whether it is one item's, whose documents are in `shared`, before the last cut."""

    @property
    def setup(self) -> Setup:
        return Setup(
            common_chars=len(self.system.common),
            role_in_message=bool(self.shared),
            mixed_outputs=self.system.mixed_outputs,
        )

    @property
    def share(self) -> str:
        cut = (max if self.has_item_first else min)(self.cuts, default=0)
        first = (section.identity for section in self.shared[:cut])
        return digest(self.system.family, self.system.common, *first) if self.has_company else ""

    @property
    def shared_chars(self) -> int:
        marked = self.shared[: max(self.cuts, default=0)]
        return len(self.system.common) + sum(section.chars for section in marked)

    def ask(self, task: Task) -> Ask:
        documents = tuple(section.documents for section in self.shared)
        return Ask(
            text=task.text,
            shared=tuple(section.ref for section in self.shared),
            documents=documents if any(documents) else (),
            cuts=self.cuts,
            readers=self.readers,
            role="\n\n".join(filter(None, [self.role, task.lead_in])),
            media=() if self.has_item_first else task.documents,
        )


def lay_out(prompts: Sequence[Prompt], shared_input: SharedInput) -> list[Layout]:
    prompts = _with_input_first_where_it_pays(prompts)
    opening = (prompt for prompt in prompts if prompt.heard is None)
    wave = Readers((p.system.prefix, list(p.sections), len(p.present)) for p in opening)
    return _with_readers([_layout(prompt, wave, shared_input) for prompt in prompts], prompts)


def _with_readers(layouts: Sequence[Layout], prompts: Sequence[Prompt]) -> list[Layout]:
    """Gemini's explicit caches pay only if enough runs will read them."""

    def openings(layout: Layout) -> list[object]:
        system = layout.system.prefix, "" if layout.setup.role_in_message else layout.system.role
        return [(system, *(s.identity for s in layout.shared[:cut])) for cut in (0, *layout.cuts)]

    runs: dict[object, int] = defaultdict(int)
    for layout, prompt in zip(layouts, prompts, strict=True):
        for opening in openings(layout):
            runs[opening] += len(prompt.present)
    return [replace(one, readers=tuple(runs[o] for o in openings(one))) for one in layouts]


def _layout(prompt: Prompt, wave: Readers, shared_input: SharedInput) -> Layout:
    system, shared, task = prompt.system, list(prompt.sections.values()), prompt.step.task
    if prompt.heard is not None:
        return Layout(system, shared, (), "", task, has_company=False)
    cuts, role = _cuts(prompt, wave, shared_input), system.role.strip()
    has_company = wave.shares_prefix(system.prefix) or shared_input.readers.shares_prefix(
        system.prefix
    )
    if prompt.runs == 1:
        return Layout(system, shared, cuts, role if shared else "", task, has_company)

    # A map's items also share its role, and a long opening of its task.
    opening, rest = split_task(task)
    shared += [Section.of(text) for text in (role, prompt.fill(opening).text) if text.strip()]
    return Layout(system, shared, tuple(sorted({*cuts[:1], len(shared)} - {0})), "", rest, True)


def split_task(task: str) -> tuple[str, str]:
    """The opening that a map's items share, if it is long, and the rest."""
    opening, rest = templates.split_before_item(task)
    return (opening, rest) if len(opening) >= SHARED_TASK_CHARS else ("", task)


def _cuts(prompt: Prompt, wave: Readers, shared_input: SharedInput) -> tuple[int, ...]:
    """Where its siblings part from it, and where the steps of other waves do."""
    prefix, foreseen = prompt.system.prefix, shared_input.sections[prompt.step.name]
    placed = [0, *accumulate(int(name in prompt.sections) for name in foreseen)]
    cuts = {placed[count] for count in shared_input.readers.partings(prefix, foreseen)}
    cuts.update(wave.partings(prefix, list(prompt.sections)))
    return tuple(sorted(cuts - {0})[-CUTS:])


def _with_input_first_where_it_pays(prompts: Sequence[Prompt]) -> list[Prompt]:
    """Agents with unlike instructions can share a long input only if it comes before those."""
    by_opening: dict[tuple[str, str], list[Prompt]] = defaultdict(list)
    for prompt in prompts:
        if prompt.sections and prompt.items is None and prompt.heard is None:
            by_opening[prompt.system.family, next(iter(prompt.sections))].append(prompt)
    moved = {}
    for siblings in by_opening.values():
        chars = 0
        for column in zip(*(prompt.sections.values() for prompt in siblings), strict=False):
            if len({section.identity for section in column}) > 1:
                break
            chars += column[0].chars
        if sharing.input_outweighs_instructions([prompt.system for prompt in siblings], chars):
            is_mixed = len({prompt.system.output for prompt in siblings}) > 1
            for prompt in siblings:
                family, common, role, output, _ = prompt.system
                moved[prompt.step.name] = replace(
                    prompt, system=SystemPrompt(family, "", common + role, output, is_mixed)
                )
    return [moved.get(prompt.step.name, prompt) for prompt in prompts]
