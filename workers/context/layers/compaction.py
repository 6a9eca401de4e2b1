"""Layer 6: all but the recent past gives way to a summary."""

from collections.abc import Iterator, Sequence

from warmfront.shared.log import Edit, Hide, Note
from warmfront.shared.text import tagged
from warmfront.workers.context.entries import Entry
from warmfront.workers.context.scene import Scene


def to_summarise(scene: Scene, keep_messages: int, keep_tokens: int) -> list[Entry]:
    """What is older than the recent messages and the recent tokens, whichever reach further."""
    cut, messages, tokens = len(scene.entries), 0, 0
    while cut and (messages < keep_messages or tokens < keep_tokens):
        cut -= 1
        entry = scene.entries[cut]
        # The results of one round are one message.
        messages += not (entry.call and scene.entries[cut - 1].call)
        tokens += entry.tokens
    return scene.removable(scene.entries[:cut])


def compact(scene: Scene, leaving: Sequence[Entry], summary: str | None) -> Iterator[Edit]:
    """With no summary, the note only counts what left, and earlier summaries stay."""
    if summary is None:
        leaving = [entry for entry in leaving if entry.kind != "summary"]
        opening = f"[{len(leaving)} earlier messages are out of view. `recall` finds them.]"
    else:
        notes = tagged("your_notes", summary)
        opening = f"[Notes on the earlier conversation, which `recall` can search.]\n{notes}"
    hidden = {entry.id for entry in leaving}
    quoted = _users_words(scene, {entry.id for entry in scene.entries} - hidden)
    yield Hide(tuple(entry.id for entry in leaving))
    yield Note(scene.entries[0].id, opening + quoted, "history" if summary is None else "summary")


def _users_words(scene: Scene, shown: set[int]) -> str:
    allowance = scene.policy.compaction.user_message_chars
    lines: list[str] = []
    for ref, text in reversed(scene.view.recent.requests.items()):
        if ref not in shown and len(text) <= allowance:
            allowance -= len(text)
            lines.append(f"\n[ref {ref}] {text}")
    heading = "\n\n[The user's earlier messages, already answered, word for word:]"
    return heading + "".join(reversed(lines)) if lines else ""
