"""Reasoning that another provider's model wrote into its reply, between tags."""

import re
from collections.abc import Iterator

from msgspec import structs

from warmfront.shared.records.messages import Block, Text
from warmfront.shared.records.session_log import Edit, Replace
from warmfront.workers.context.entries import Entry
from warmfront.workers.context.scene import Scene

_CODE_OR_TAG = re.compile(
    r"```.*?(?:```|\Z)|`[^`\n]*`|<(?P<closing>/?)(?P<tag>think|thinking|thought|antThinking)>",
    re.DOTALL,
)


def strip_reasoning_tags(scene: Scene) -> Iterator[Edit]:
    for entry in scene.entries:
        if entry.kind == "reply" and entry.provider != "anthropic":
            blocks = entry.memo("without_tags", _without_tags)
            if blocks is not None:
                yield Replace(entry.id, blocks)


def _without_tags(reply: Entry) -> tuple[Block, ...] | None:
    stripped = (
        structs.replace(b, text=_strip(b.text)) if isinstance(b, Text) else b for b in reply.blocks
    )
    blocks = tuple(b for b in stripped if not isinstance(b, Text) or b.text.strip())
    return None if blocks == reply.blocks else blocks


def _strip(text: str) -> str:
    """Tags in code, and tags that are never closed, stay."""
    kept: list[str] = []
    position, opened = 0, None
    for match in _CODE_OR_TAG.finditer(text):
        if match["tag"] and not match["closing"]:
            opened = opened or match
        elif opened and match["tag"] == opened["tag"]:
            kept.append(text[position : opened.start()])
            position, opened = match.end(), None
    return "".join([*kept, text[position:]])
