"""The last resort, when the window cannot hold even the protected part of a prompt."""

from collections.abc import Iterator, Sequence

from warmfront.shared.log import Edit, Replace
from warmfront.shared.messages import Text
from warmfront.shared.text import estimate_tokens
from warmfront.workers.context.digests import preview
from warmfront.workers.context.entries import Entry
from warmfront.workers.context.scene import Scene

PREVIEW_CHARS = 2_000


def cut_to_previews(scene: Scene, excess_tokens: int, leaving: Sequence[Entry]) -> Iterator[Edit]:
    """Results go before users' messages, and the largest first."""
    gone = {entry.id for entry in leaving}
    candidates = [e for e in scene.entries if e.kind in ("result", "user") and e.id not in gone]
    for entry in sorted(candidates, key=lambda e: (e.kind == "user", -e.tokens)):
        if excess_tokens <= 0:
            return
        text = entry.plain
        shown = preview(text, entry.id, PREVIEW_CHARS) if len(text) > PREVIEW_CHARS else text
        if (freed := entry.tokens - estimate_tokens(shown)) > 100:
            excess_tokens -= freed
            yield Replace(entry.id, (Text(shown),))
