"""Layer 7: after a compaction, what was lost and is still needed comes back."""

from collections.abc import Iterator

from warmfront.shared.log import Edit, Note
from warmfront.shared.text import shorten, tagged
from warmfront.workers.context.digests import listed
from warmfront.workers.context.recent import FileUse
from warmfront.workers.context.scene import Scene
from warmfront.workers.context.view import not_shown

IN_HAND_TURNS = 3
NAMES_CHARS = 4_000
RESUME = "[Carry on from where the conversation below stands. Do not repeat finished work.]"


def rehydrate(scene: Scene, chars: float) -> Iterator[Edit]:
    """What does not fit in `chars` is left out: files first, then skills, then instructions."""
    progress = scene.view.progress
    skills = not_shown(progress.asked.skills, list(scene.entries)) if progress else []
    parts = []
    for part in [*_workspace(scene), *(skill.text for skill in skills), *_files(scene)]:
        if len(part) <= chars:
            parts.append(part)
            chars -= len(part)
    yield Note(scene.last_note_id, "\n\n".join([*parts, RESUME]), "rehydration")


def _workspace(scene: Scene) -> Iterator[str]:
    policy = scene.policy
    text = policy.workspace_instructions
    if text.strip() and policy.workspace_chars and not any(text in e.text for e in scene.entries):
        yield f"[Workspace instructions]\n{shorten(text, policy.workspace_chars)}"


def _files(scene: Scene) -> Iterator[str]:
    """A small file that is in hand comes back whole. Of the others, the names in them do."""
    policy, view = scene.policy, scene.view
    whole = {entry.id for entry in scene.entries if not (entry.edited or entry.is_preview)}
    lost = [
        (path, use)
        for path, use in reversed(view.recent.files.items())
        if any(read.id not in whole for read in use.reads)
    ][: policy.rehydrate_files]
    outlined: list[tuple[str, FileUse]] = []
    for path, use in lost:
        read = use.reads[-1]
        in_hand = use.turn > view.turn - IN_HAND_TURNS
        if in_hand and read.id not in whole and len(read.text) <= policy.rehydrate_file_chars:
            changed = ", before your changes to it" if use.changed else ""
            yield f"[A file as last read{changed}:]\n{tagged('file_content', read.text, path)}"
        else:
            outlined.append((path, use))

    shown = "\n".join(entry.plain for entry in scene.entries)
    sizes = [len(use.reads[0].text) + 1 for _, use in outlined]
    for (path, use), size in zip(outlined, sizes, strict=True):
        chars = min(policy.rehydrate_file_chars, NAMES_CHARS * size // sum(sizes))
        names = listed(use.reads[0].names, chars, shown)
        yield f"[{path!r}: recall(ref={use.reads[0].id})] {names}".strip()
        shown += names
