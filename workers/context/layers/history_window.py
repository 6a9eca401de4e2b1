"""Layer 3: turns before the last few user messages leave. Summaries stay."""

from collections.abc import Iterator

from warmfront.shared.log import Edit, Hide, Note
from warmfront.workers.context.scene import Scene


def trim_history(scene: Scene) -> Iterator[Edit]:
    policy, progress = scene.policy, scene.view.progress
    channel = progress and progress.asked.channel
    turns = policy.history_turns_by_channel.get(channel or "", policy.history_turns)
    starts = [n for n, entry in enumerate(scene.entries) if entry.kind == "user"]
    if len(starts) <= turns:
        return
    older = scene.entries[: starts[-turns]]
    said = [entry for entry in older if entry.kind in ("user", "nudge", "reply", "result")]
    # An active skill is shown once, with the first message that had it.
    for skill in progress.asked.skills if progress else ():
        said = [entry for entry in said if entry.kind != "user" or skill not in entry.blocks]
    leaving = scene.removable(said)
    if leaving:
        earlier_notes = [entry for entry in older if entry.kind == "history"]
        yield Hide(tuple(entry.id for entry in [*earlier_notes, *leaving]))
        text = f"[Earlier turns, up to ref {leaving[-1].id}, are out of view. `recall` finds them.]"
        yield Note(scene.last_note_id, text, "history")
