"""The last resort, when the window cannot hold even the protected part of a prompt."""

from collections.abc import Iterator, Sequence

from warmfront.shared.records.messages import Block, Media, Text
from warmfront.shared.records.session_log import Edit, Replace
from warmfront.workers.context.entries import Entry, block_tokens
from warmfront.workers.context.placeholders import attachment_note
from warmfront.workers.context.previews import preview
from warmfront.workers.context.scene import Scene
from warmfront.workers.context.server_results import shrunk

PREVIEW_CHARS = 2_000
WORTH_CUTTING_TOKENS = 100


def cut_to_previews(
    scene: Scene, excess_tokens: int, leaving: Sequence[Entry], *, was_refused: bool
) -> list[Edit]:
    """Results first, the current request last. No user's message is cut on our estimate alone."""
    gone = {entry.id for entry in leaving}
    staying = [entry for entry in scene.entries if entry.id not in gone]
    tiers = [[entry for entry in staying if entry.kind == "result" or entry.has_native]]
    if was_refused:
        messages = [entry for entry in staying if entry.kind == "user"]
        tiers.append([entry for entry in messages if not scene.view.is_request(entry)])
        tiers.append([entry for entry in messages if scene.view.is_request(entry)])
    cuts = (list(_largest_first(scene, tier, excess_tokens)) for tier in tiers)
    return next(filter(None, cuts), [])


def _largest_first(scene: Scene, entries: list[Entry], excess_tokens: int) -> Iterator[Edit]:
    for entry in sorted(entries, key=lambda entry: -entry.tokens):
        if excess_tokens <= 0:
            return
        blocks = _cut(entry, keeps_media=scene.view.is_request(entry))
        if (freed := entry.tokens - sum(map(block_tokens, blocks))) > WORTH_CUTTING_TOKENS:
            excess_tokens -= freed
            yield Replace(entry.id, blocks)


def _cut(entry: Entry, *, keeps_media: bool) -> tuple[Block, ...]:
    if entry.has_native:
        return shrunk(entry)
    text = entry.unabridged or entry.plain
    shown = Text(preview(text, entry.id, PREVIEW_CHARS) if len(text) > PREVIEW_CHARS else text)
    if keeps_media:
        return (*(block for block in entry.blocks if isinstance(block, Media)), shown)
    return (attachment_note(entry), shown) if entry.has_media else (shown,)
