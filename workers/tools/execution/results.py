"""From what a tool returned to what the log keeps and the model is shown."""

from __future__ import annotations

from dataclasses import dataclass

from warmfront.shared.definitions.attachments import Attachment
from warmfront.shared.definitions.policies import ContextPolicy
from warmfront.shared.definitions.tools import Retention, Tool
from warmfront.shared.records.messages import Block, Text, ToolDef, media_for
from warmfront.shared.records.session_log import ToolEnded
from warmfront.shared.text import inert, tagged, well_formed
from warmfront.workers.context.microcompaction import fresh_limit, original_of, pointer_to, within
from warmfront.workers.context.view import View


@dataclass(frozen=True)
class Result:
    text: str = ""
    is_error: bool = False
    attachments: tuple[Attachment, ...] = ()
    blocks: tuple[Block, ...] = ()
    """What is stored already: references to tools, or recalled attachments."""
    ran: bool = True


def refused(reason: str) -> Result:
    return Result(f"Not run: {reason}", is_error=True, ran=False)


def retention_of(tool: Tool | None) -> Retention:
    if tool is None:
        return "standard"
    if tool.retention:
        return tool.retention
    if tool.kind in ("file_read", "memory"):
        return "protected"
    return "ephemeral" if tool.kind == "web" or tool.source else "standard"


def ended(
    call_id: str,
    result: Result,
    view: View,
    policy: ContextPolicy,
    tool: Tool | None,
    guided: ToolDef | None,
) -> ToolEnded:
    """`guided` is the tool's definition, if this result is to carry its guide."""
    text = well_formed(result.text)
    kind, source = (tool.kind, tool.source) if tool else ("other", None)
    # A built-in tool sizes its own results, so only the hard limit applies.
    limit = fresh_limit(policy, kind, source) if tool else policy.inline_limit_chars
    shown = within(inert(text), view.length, limit)
    is_plain = not (result.is_error or result.attachments or guided)
    if original := original_of(shown, view.entries) if policy.editing and is_plain else None:
        shown = pointer_to(original)
    if result.is_error and not shown.strip():
        shown = text = "The tool failed."
    blocks = (
        *([Text(shown)] if shown.strip() else []),
        *map(media_for, result.attachments),
        *result.blocks,
        *([Text(tagged("tool_guide", guided.guide, guided.name))] if guided else []),
    )
    return ToolEnded(
        call_id,
        blocks,
        whole=None if shown == text else text,
        is_error=result.is_error,
        kind=kind,
        source=source,
        repeats=original is not None,
        retention=retention_of(tool),
        guide_for=guided.name if guided else None,
    )
