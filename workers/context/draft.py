"""A rewrite in the making: layers run one after another on a copy of the prompt."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import takewhile

from warmfront.shared.records.messages import Thinking
from warmfront.shared.records.session_log import DropThinking, Edit, Edited, Hide, Note, Replace
from warmfront.shared.text import shorten, well_formed
from warmfront.workers.context.entries import Entry, apply_edits, structural_problem
from warmfront.workers.context.scene import Scene
from warmfront.workers.context.view import View

LayerFunction = Callable[[Scene], Iterable[Edit]]

BINDING = "thinking_binding"
FAILURES_TO_OPEN = 3
OPEN_SECONDS = 300
OPEN_TURNS = 20


def breaker_is_open(view: View, layer: str, now: float) -> bool:
    """After its pause the layer gets one try, and success closes the breaker."""
    breaker = view.breakers.get(layer)
    if breaker is None or breaker.failures < FAILURES_TO_OPEN:
        return False
    return now < breaker.at + OPEN_SECONDS and view.turn < breaker.turn + OPEN_TURNS


@dataclass(frozen=True)
class Draft:
    scene: Scene
    now: float
    steps: tuple[Edited, ...] = ()
    outcomes: dict[str, str | None] = field(default_factory=dict)
    """Each layer that ran, with its error if it failed. Drafts of one call share this."""

    def then(self, name: str, layer: LayerFunction, *, checked: bool = False) -> Draft:
        """With this layer's edits too. A layer that fails changes nothing."""
        if breaker_is_open(self.scene.view, name, self.now):
            return self
        try:
            edits = tuple(layer(self.scene))
            draft = self.with_edits(name, edits)
            if checked:
                _check(self.scene, edits, draft.scene.entries)
        except Exception as error:
            self.outcomes[name] = shorten(well_formed(f"{type(error).__name__}: {error}"), 500)
            return self
        self.outcomes.setdefault(name, None)
        return draft

    def with_edits(self, name: str, proposed: Iterable[Edit]) -> Draft:
        scene, edits = self.scene, tuple(proposed)
        if not edits:
            return self
        # A note's id is that of its event, which the steps before it determine.
        event_id = scene.view.length + len(self.steps)
        entries = apply_edits(scene.entries, edits, event_id, scene.view.turn)
        edited = Scene(entries, scene.protected, scene.policy, scene.view)
        freed = round((scene.tokens - edited.tokens) * scene.view.scale)
        steps = (*self.steps, Edited(name, "", edits, freed))
        return Draft(edited, self.now, steps, self.outcomes)

    def unbound(self) -> Draft:
        """Without the thinking that the edits invalidate, on a model that binds it."""
        return self.with_edits(BINDING, _drop_invalidated_thinking(self.scene))


def _drop_invalidated_thinking(scene: Scene) -> Iterable[Edit]:
    # Leaving the oldest thinking out is no change to what later thinking is bound to.
    before = [entry for entry in scene.view.entries if not entry.only_thinks]
    after = [entry for entry in scene.entries if not entry.only_thinks]
    same = sum(takewhile(bool, map(_reads_the_same, before, after)))
    if same == len(before) == len(after):
        return
    later = scene.entries[scene.entries.index(after[same - 1]) + 1 :] if same else scene.entries
    if stale := tuple(entry.id for entry in later if entry.has_thinking):
        yield DropThinking(stale)


def _reads_the_same(old: Entry, new: Entry) -> bool:
    return old is new or (old.has_thinking and old.without_thinking is new)


def _check(scene: Scene, edits: tuple[Edit, ...], entries: Sequence[Entry]) -> None:
    """Holds a user's layer to the rules that the built-in ones keep."""
    known = {entry.id: entry for entry in scene.entries}
    if sum(isinstance(edit, Note) for edit in edits) > 1:
        raise ValueError("a layer adds one note at most")
    for edit in edits:
        match edit:
            case Hide() | Replace():
                ids = edit.ids if isinstance(edit, Hide) else (edit.id,)
                if barred := [n for n in ids if n in scene.protected or n not in known]:
                    raise ValueError(f"entry {barred[0]} is protected, or not in the prompt")
                if isinstance(edit, Replace):
                    thoughts = [b for b in edit.blocks if isinstance(b, Thinking)]
                    if any(thought not in known[edit.id].blocks for thought in thoughts):
                        raise ValueError("thinking cannot be altered")
            case Note() if edit.text.strip() and edit.after in known:
                pass
            case _:
                raise ValueError("a layer yields Replace, Hide, or a Note with text and a place")
    if problem := structural_problem(entries):
        raise ValueError(problem)
