"""Large results that are no longer recent give way to previews."""

from collections.abc import Iterator
from functools import partial

from warmfront.shared.records.messages import Block, Text
from warmfront.shared.records.session_log import Edit, Replace
from warmfront.workers.context.entries import Entry
from warmfront.workers.context.layers.rehydration import in_hand
from warmfront.workers.context.microcompaction import inline_limit, within
from warmfront.workers.context.scene import Scene


def shrink_large_results(scene: Scene) -> Iterator[Edit]:
    staying = scene.protected | in_hand(scene)
    for entry in scene.entries:
        if entry.call and not entry.edited and entry.id not in staying:
            limit = inline_limit(scene.policy, entry.tool_kind, entry.source)
            if len(entry.text) > limit and len(entry.whole) > limit:
                yield Replace(entry.id, entry.memo(f"shrunk {limit}", partial(_shrunk, limit)))


def _shrunk(limit: int, result: Entry) -> tuple[Block, ...]:
    others = (block for block in result.blocks if not isinstance(block, Text))
    return (Text(within(result.whole, result.id, limit)), *others)
