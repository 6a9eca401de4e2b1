"""Layer 7: after a compaction, what was lost and is still needed comes back."""

from collections.abc import Iterator

from warmfront.shared.log import Edit, Note
from warmfront.shared.text import shorten
from warmfront.workers.context.digests import preview
from warmfront.workers.context.scene import Scene
from warmfront.workers.context.view import not_shown

IN_USE_TURNS = 6
RESUME = "[Carry on from where the conversation below stands. Do not repeat finished work.]"


def rehydrate(scene: Scene) -> Iterator[Edit]:
    progress = scene.view.progress
    skills = not_shown(progress.asked.skills, list(scene.entries)) if progress else []
    parts = [*_workspace(scene), *(skill.text for skill in skills), *_files(scene), RESUME]
    yield Note(scene.last_note_id, "\n\n".join(parts), "rehydration")


def _workspace(scene: Scene) -> Iterator[str]:
    policy = scene.policy
    text = policy.workspace_instructions
    if text.strip() and policy.workspace_chars and not any(text in e.text for e in scene.entries):
        yield f"[Workspace instructions]\n{shorten(text, policy.workspace_chars)}"


def _files(scene: Scene) -> Iterator[str]:
    policy, view = scene.policy, scene.view
    shown = {entry.id for entry in scene.entries if not entry.edited}
    lost = [
        (path, use)
        for path, use in reversed(view.recent.files.items())
        if use.turn > view.turn - IN_USE_TURNS and use.reads and use.reads[-1].id not in shown
    ]
    limit = policy.rehydrate_file_chars
    for path, use in lost[: policy.rehydrate_files if limit else 0]:
        read = use.reads[-1]
        text = read.text if len(read.text) <= limit else preview(read.text, read.id, limit)
        changed = ", before your changes to it" if use.changed else ""
        yield f"[{path}, as last read{changed}]\n{text}"
