"""How a result first enters the prompt: whole, unless it is huge or repeats one in view."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from warmfront.shared.definitions.policies import ContextPolicy
from warmfront.shared.definitions.tools import ToolKind
from warmfront.shared.records.messages import Text
from warmfront.shared.records.session_log import Edit, Replace
from warmfront.workers.context.entries import Entry
from warmfront.workers.context.placeholders import placeholder
from warmfront.workers.context.previews import preview
from warmfront.workers.context.scene import Scene

PREVIEW_SHARE = 0.4
WORTH_POINTING_CHARS = 1_000


def inline_limit(policy: ContextPolicy, kind: ToolKind, source: str | None) -> int:
    """The size above which an older result shrinks."""
    return policy.inline_file_chars if kind == "file_read" or source else policy.inline_chars


def fresh_limit(policy: ContextPolicy, kind: ToolKind, source: str | None) -> int:
    if not policy.editing:
        return policy.inline_limit_chars
    wanted = max(policy.fresh_chars, inline_limit(policy, kind, source))
    return min(wanted, policy.inline_limit_chars)


def within(text: str, ref: int, limit: int) -> str:
    return text if len(text) <= limit else preview(text, ref, int(limit * PREVIEW_SHARE))


def original_of(text: str, entries: Sequence[Entry]) -> Entry | None:
    """A result in view that says exactly this."""
    if len(text) < WORTH_POINTING_CHARS:
        return None
    return next((e for e in reversed(entries) if e.is_whole_result and e.text == text), None)


def pointer_to(original: Entry) -> str:
    assert original.call
    return (
        f"[Exactly the same {len(original.text):,} characters as the result of your "
        f"{original.call.name} call {original.call.id} above; recall(ref={original.id})]"
    )


def restore_repeats(scene: Scene) -> Iterator[Edit]:
    """A pointer whose original leaves takes its text over, if it is among the recent results."""
    shown = {entry.text for entry in scene.entries if entry.is_whole_result}
    for entry in scene.entries:
        if entry.repeats and not entry.edited and entry.whole not in shown:
            if entry.id in scene.protected:
                yield Replace(entry.id, entry.memo("restored", lambda e: (Text(e.whole),)))
            else:
                yield Replace(entry.id, placeholder(entry, "Old result out of view"))
