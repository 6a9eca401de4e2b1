"""What a provider's own tools left in its replies, as text that any provider takes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from msgspec import structs

from warmfront.shared.records.messages import Block, Native, Text, portable
from warmfront.shared.records.session_log import Edit, Replace
from warmfront.workers.context.entries import Entry
from warmfront.workers.context.previews import preview
from warmfront.workers.context.scene import Scene

PREVIEW_CHARS = 2_000
WORTH_SHRINKING_TOKENS = 1_000


def shrink_server_results(scene: Scene) -> Iterator[Edit]:
    """A layer. Those of the message in hand stay, and so do those of the latest calls."""
    view = scene.view
    for entry in scene.entries:
        is_past = view.progress is None or entry.id < view.progress.request_id
        is_old = is_past and entry.turn <= view.turn - scene.policy.keep_results
        if entry.has_native and is_old and entry.tokens > WORTH_SHRINKING_TOKENS:
            yield Replace(entry.id, shrunk(entry))


def shrunk(reply: Entry) -> tuple[Block, ...]:
    def build(reply: Entry) -> tuple[Block, ...]:
        def short(block: Block) -> Block:
            is_long = isinstance(block, Native) and len(block.text) > PREVIEW_CHARS
            return Text(preview(block.text, reply.id, PREVIEW_CHARS)) if is_long else block  # type: ignore[union-attr]

        return portable(tuple(map(short, reply.blocks)))

    return reply.memo("without_server_results", build)


def open_server_calls(entries: Sequence[Entry]) -> bool:
    """Whether the prompt ends in a call that the provider has yet to run."""
    reply = next((entry for entry in reversed(entries) if not entry.call), None)
    return bool(reply and reply.has_native and _ids(reply, "opens") - _ids(reply, "closes"))


def loose_ends(entries: Sequence[Entry], *, can_go_on: bool) -> list[Entry]:
    """Replies with a server call that is parted from its result, or a result from its call.

    With `can_go_on`, the last reply may wait for its results.
    """
    holders = [entry for entry in entries if entry.has_native]
    last = next((entry for entry in reversed(entries) if not entry.call), None)
    loose: list[Entry] = []
    while True:
        opened = {one for entry in holders for one in _ids(entry, "opens")}
        closed = {one for entry in holders for one in _ids(entry, "closes")}
        found = [
            entry
            for entry in holders
            if _ids(entry, "closes") - opened
            or (_ids(entry, "opens") - closed and not (can_go_on and entry is last))
        ]
        if not found:
            return loose
        loose += found
        holders = [entry for entry in holders if entry not in found]


def without_citations(reply: Entry) -> tuple[Block, ...] | None:
    """A citation points into the prompt, and is refused once its source has gone."""
    blocks = tuple(
        structs.replace(b, extra="") if isinstance(b, Text) and '"citations"' in b.extra else b
        for b in reply.blocks
    )
    return None if blocks == reply.blocks else blocks


def _ids(reply: Entry, field: str) -> frozenset[str]:
    def collect(reply: Entry) -> frozenset[str]:
        return frozenset(getattr(b, field) for b in reply.blocks if isinstance(b, Native)) - {""}

    return reply.memo(field, collect)
