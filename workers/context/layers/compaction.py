"""All but the recent past gives way to a summary."""

from collections.abc import Iterator, Sequence

from warmfront.shared.records.session_log import Edit, Hide, Note
from warmfront.shared.text import tagged
from warmfront.workers.context.entries import Entry
from warmfront.workers.context.requests import quotes
from warmfront.workers.context.scene import Scene

OWN_NOTES = ("summary", "history", "rehydration", "objective")


def to_summarise(scene: Scene, keep_messages: int, keep_tokens: int) -> list[Entry]:
    """What is older than the recent messages and the recent tokens, whichever reach further."""
    cut, messages, tokens = len(scene.entries), 0, 0
    while cut and (messages < keep_messages or tokens < keep_tokens):
        cut -= 1
        entry = scene.entries[cut]
        # The results of one round are one message.
        messages += not (entry.call and scene.entries[cut - 1].call)
        tokens += entry.tokens
    older = {entry.id for entry in scene.older_than(cut)}
    return [entry for entry in scene.entries if entry.id in older or entry.kind in OWN_NOTES]


def compact(scene: Scene, leaving: Sequence[Entry], summary: str | None) -> Iterator[Edit]:
    """With no summary, the note only counts what left, and earlier summaries stay."""
    if summary is None:
        leaving = [entry for entry in leaving if entry.kind != "summary"]
        opening = f"[{len(leaving)} earlier messages are out of view. `recall` finds them.]"
    else:
        notes = tagged("your_notes", summary)
        opening = f"[Notes on the earlier conversation, which `recall` can search.]\n{notes}"
    if scene.view.user_turns > 1:
        opening = (
            f"[The first message began this conversation. The latest is your task.]\n{opening}"
        )
    hidden = {entry.id for entry in leaving}
    staying = [entry for entry in scene.entries if entry.id not in hidden]
    shown = {entry.id for entry in staying}
    gone = [request for request in scene.view.recent.requests if request.id not in shown]
    quoted = quotes(gone, scene.policy.compaction.user_message_chars)
    yield Hide(tuple(entry.id for entry in leaving))
    text = f"{opening}\n\n{quoted}".strip()
    yield Note(_place(staying), text, "history" if summary is None else "summary")


def _place(staying: Sequence[Entry]) -> int:
    """After the documents that stay, and before the message that the kept replies answer."""
    first_reply = next((n for n, e in enumerate(staying) if e.kind == "reply"), len(staying))
    return staying[max(0, first_reply - 2)].id
