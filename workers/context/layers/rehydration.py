"""After a compaction, what was lost and is still needed comes back, as real text."""

from collections.abc import Iterator

from warmfront.shared.records.session_log import Edit, Note
from warmfront.shared.text import shorten, tagged
from warmfront.workers.context.extracts import Source, key_lines
from warmfront.workers.context.scene import RECENT_TURNS, Scene
from warmfront.workers.context.view import not_shown
from warmfront.workers.context.working_set import File

READ_BACKS_TO_DOUBLE = 3
MOST_EXTRA = 1.5
IN_HAND_TURNS = 8
LEAST_EXCERPT_CHARS = 2_000
FILES = "[Files that you have been working on. Calls below may have changed them again.]"
KEY_LINES = (
    "[Key lines from earlier files and results. They are partial, and not consecutive: "
    "recall the ref or read the file again before you rely on what is around them.]"
)


def rehydrate(scene: Scene, chars: float, *, estimate: bool) -> Iterator[Edit]:
    """What does not fit in `chars` is left out: key lines first, then files, then skills.

    Choosing key lines takes time, so an `estimate` has a blank of their size.
    """
    progress = scene.view.progress
    skills = not_shown(progress.asked.skills, list(scene.entries)) if progress else []
    parts = []
    for part in [*_workspace(scene), *(skill.text for skill in skills)]:
        if len(part) <= chars:
            parts.append(part)
            chars -= len(part)
    # An agent that keeps looking things up was left too little.
    need = 1 + min(MOST_EXTRA, scene.view.recent.read_backs / READ_BACKS_TO_DOUBLE)
    room = int(min(chars, scene.policy.rehydrate_chars * need))
    # Files get a third, or enough for one. Key lines get what they leave.
    for_files = max(room // 3, min(room, scene.policy.rehydrate_file_chars))
    if files := list(_files(scene, for_files)):
        parts += [FILES, *files]
    room -= sum(map(len, files))
    if estimate:
        parts.append("." * min(room, sum(len(source.text) for source in _sources(scene))))
    elif lines := _key_lines(scene, parts, room):
        parts.append(f"{KEY_LINES}\n{tagged('key_lines', lines)}")
    if any(parts):
        yield Note(scene.last_note_id, "\n\n".join(parts), "rehydration")


def in_hand(scene: Scene) -> frozenset[int]:
    """The entries that hold what a summary would bring back, which no other layer takes away."""
    turn, small = scene.view.turn, scene.policy.rehydrate_file_chars
    return frozenset(
        piece.id
        for file in _working_set(scene)
        for piece in file.pieces
        if len(piece.text) <= small or _is_in_hand(file, turn)
    )


def _is_in_hand(file: File, turn: int) -> bool:
    """The more often a file has been changed, the longer it is likely to be changed again."""
    return turn - file.turn < IN_HAND_TURNS * min(file.changes, 4)


def _working_set(scene: Scene) -> list[File]:
    """Those in hand first, and the latest first."""
    turn = scene.view.turn
    files = [file for file in scene.view.recent.files.values() if turn - file.turn < RECENT_TURNS]
    files.sort(key=lambda file: (_is_in_hand(file, turn), file.turn), reverse=True)
    return files[: scene.policy.rehydrate_files]


def _workspace(scene: Scene) -> Iterator[str]:
    policy = scene.policy
    text = policy.workspace_instructions
    if text.strip() and policy.workspace_chars and not any(text in e.text for e in scene.entries):
        yield f"[Workspace instructions]\n{shorten(text, policy.workspace_chars)}"


def _files(scene: Scene, chars: int) -> Iterator[str]:
    """A file that fits comes back whole. Of a larger one in hand, the part being edited does."""
    shown = {entry.id for entry in scene.entries}
    for file in _working_set(scene):
        kept, room = [], min(chars, scene.policy.rehydrate_file_chars)
        for piece in reversed(file.pieces):
            may_cut = _is_in_hand(file, scene.view.turn) and room >= LEAST_EXCERPT_CHARS
            if piece.id not in shown and (may_cut or len(piece.text) <= room):
                kept.append(piece.shown(room))
                room, chars = room - len(kept[-1]), chars - len(kept[-1])
        yield from reversed(kept)


def _sources(scene: Scene) -> list[Source]:
    recent, shown = scene.view.recent, {entry.id for entry in scene.entries}
    pieces = (piece.source for file in recent.files.values() for piece in file.pieces)
    gone = (source for source in (*recent.outputs, *pieces) if source.id not in shown)
    return sorted(gone, key=lambda source: source.id)


def _key_lines(scene: Scene, restored: list[str], chars: int) -> str:
    said = [
        entry.plain.replace("\\n", " ") for entry in scene.view.entries if entry.kind == "reply"
    ]
    shown = "\n".join([*restored, *(entry.plain for entry in scene.entries)])
    return key_lines(_sources(scene), said, shown, chars)
