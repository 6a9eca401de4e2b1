"""Old thinking goes, oldest first, as the chain of signatures requires."""

from collections.abc import Iterator

from warmfront.shared.records.session_log import DropThinking, Edit
from warmfront.workers.context.scene import Scene


def clean_thinking(scene: Scene) -> Iterator[Edit]:
    replies = [entry for entry in scene.entries if entry.kind == "reply"]
    keep = scene.policy.thinking_turns
    if replies and replies[-1].calls:
        keep = max(keep, 1)  # An open tool round needs its thinking.
    if old := tuple(
        reply.id for reply in replies[: max(0, len(replies) - keep)] if reply.has_thinking
    ):
        yield DropThinking(old)
