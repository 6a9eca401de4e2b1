"""In a large prompt, old results and old, large tool inputs give way to placeholders."""

from collections.abc import Iterator
from typing import Any

from msgspec import structs

from warmfront.shared.records.messages import Block, ToolCall
from warmfront.shared.records.session_log import Edit, Replace
from warmfront.shared.text import CHARS_PER_TOKEN
from warmfront.workers.context.entries import Entry, total_tokens
from warmfront.workers.context.layers.rehydration import in_hand
from warmfront.workers.context.placeholders import placeholder, shortened_input
from warmfront.workers.context.scene import Scene

WORTH_MASKING_TOKENS = 80
LARGE_INPUT_CHARS = 1_000
RECENT_INPUT_TURNS = 5


def mask_observations(scene: Scene) -> Iterator[Edit]:
    policy, view = scene.policy, scene.view
    chars = (view.fixed_tokens + total_tokens(view.entries)) * CHARS_PER_TOKEN
    if chars < policy.mask_above_chars:
        was_on = any(entry.edited for entry in view.entries)
        if not was_on or chars < policy.mask_until_chars:
            return
    keep = {"standard": policy.keep_standard_results, "ephemeral": policy.keep_ephemeral_results}
    staying = scene.protected | in_hand(scene)
    for entry in reversed(scene.entries):
        if entry.call and entry.retention in keep:
            keep[entry.retention] -= 1
            is_old = keep[entry.retention] < 0 and entry.id not in staying
            if is_old and not entry.edited and entry.tokens > WORTH_MASKING_TOKENS:
                yield Replace(entry.id, placeholder(entry, "Old result out of view"))
        is_old_call = entry.calls and entry.turn <= view.turn - RECENT_INPUT_TURNS
        can_shorten = is_old_call and entry.id not in staying
        if can_shorten and (blocks := entry.memo("short_inputs", _with_short_inputs)):
            yield Replace(entry.id, blocks)


def _with_short_inputs(reply: Entry) -> tuple[Block, ...] | None:
    blocks = tuple(
        structs.replace(b, input=_shortened(b.input, reply.id)) if isinstance(b, ToolCall) else b
        for b in reply.blocks
    )
    return None if blocks == reply.blocks else blocks


def _shortened(value: Any, ref: int) -> Any:
    if isinstance(value, dict):
        return {name: _shortened(item, ref) for name, item in value.items()}
    if isinstance(value, list):
        return [_shortened(item, ref) for item in value]
    if isinstance(value, str) and len(value) > LARGE_INPUT_CHARS:
        return shortened_input(value, ref)
    return value
