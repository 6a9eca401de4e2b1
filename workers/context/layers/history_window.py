"""Turns before the last few user messages leave. The user's words in them are all quoted."""

from collections.abc import Iterator

from warmfront.shared.records.session_log import Edit, Hide, Note
from warmfront.workers.context.entries import Entry
from warmfront.workers.context.scene import Scene


def trim_history(scene: Scene) -> Iterator[Edit]:
    policy, progress = scene.policy, scene.view.progress
    channel = progress and progress.asked.channel
    turns = policy.history_turns_by_channel.get(channel or "", policy.history_turns)
    starts = [n for n, entry in enumerate(scene.entries) if entry.kind == "user"]
    if len(starts) <= turns:
        return
    skills = progress.asked.skills if progress else ()

    def can_leave(entry: Entry) -> bool:
        if entry.request:
            # Only a summary replaces a document. An active skill is shown with its first message.
            return not (entry.request.is_document or any(s in entry.blocks for s in skills))
        return entry.kind in ("nudge", "reply", "result", "objective")

    # Whole turns only, so that no note is needed on where one resumes.
    older = scene.older_than(starts[-turns])
    last = older[-1] if older else scene.entries[0]
    cut = max(n for n in starts if n <= scene.entries.index(last) + 1)
    leaving = list(filter(can_leave, scene.older_than(cut)))
    if any(entry.kind == "reply" for entry in leaving):
        heading = (
            f"[Earlier turns, up to ref {leaving[-1].id}, are out of view. `recall` finds them. "
            "These were the user's messages, already answered. Rules in them still hold.]"
        )
        said = [entry.request.quoted for entry in leaving if entry.request]
        yield Hide(tuple(entry.id for entry in leaving))
        yield Note(scene.last_note_id, "\n".join([heading, *said]), "history")
