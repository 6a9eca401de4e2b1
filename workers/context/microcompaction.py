"""Oversized results enter the prompt as previews. The log keeps them whole."""

from warmfront.shared.policies import ContextPolicy
from warmfront.shared.tools import Tool
from warmfront.workers.context.digests import preview

PREVIEW_SHARE = 0.4
LONGEST_PREVIEW_CHARS = 8_000


def inline_limit(policy: ContextPolicy, tool: Tool | None) -> int:
    """A built-in tool's results are sized by the tool itself, so only the hard limit applies."""
    if tool is None or not policy.editing:
        return policy.inline_limit_chars
    roomy = tool.kind == "file_read" or tool.source is not None
    return min(
        policy.inline_file_chars if roomy else policy.inline_chars, policy.inline_limit_chars
    )


def first_shown(text: str, ref: int, limit: int) -> str:
    if len(text) <= limit:
        return text
    return preview(text, ref, min(int(limit * PREVIEW_SHARE), LONGEST_PREVIEW_CHARS))
