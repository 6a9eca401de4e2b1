"""Turns what an MCP server says into Warmfront's tools and results."""

from __future__ import annotations

import base64
import json
import logging
import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from warmfront.shared.definitions.attachments import Attachment
from warmfront.shared.definitions.mcp import McpServer
from warmfront.shared.definitions.tools import Tool
from warmfront.shared.json_schema.validation import upgraded
from warmfront.shared.text import digest, shorten, well_formed
from warmfront.workers.search.words import SOURCE_SEPARATOR

if TYPE_CHECKING:
    from mcp import types

NAME_CHARS, PREFIX_CHARS, HASH_CHARS = 64, 24, 8

Output = str | list[str | Attachment]

logger = logging.getLogger(__name__)


def tool_name(server: str, tool: str) -> str:
    """`server__tool`. It depends on nothing else, so no other tool or server can change it."""
    prefix = re.sub(r"[^a-zA-Z0-9-]+", "_", server)[:PREFIX_CHARS].strip("_")
    if not prefix[:1].isalpha():
        # Gemini wants a letter first.
        prefix = f"mcp{prefix}"
    name = prefix + SOURCE_SEPARATOR + re.sub(r"[^a-zA-Z0-9_-]", "_", tool)
    if prefix == server and name == server + SOURCE_SEPARATOR + tool and len(name) <= NAME_CHARS:
        return name
    mark = digest(well_formed(server), well_formed(tool))[:HASH_CHARS]
    return f"{name[: NAME_CHARS - HASH_CHARS - 1]}_{mark}"


def tools_from(
    server: McpServer,
    listed: Sequence[types.Tool],
    function_for: Callable[[str], Callable[..., Output]],
) -> list[Tool]:
    """Sorted by name. A tool with a broken definition is left out, and does not sink the rest."""
    tools: dict[str, Tool] = {}
    for remote in sorted(listed, key=lambda remote: (remote.name, remote.description or "")):
        name = tool_name(server.name, remote.name)
        hints = remote.annotations
        read_only = bool(hints and hints.read_only_hint)
        try:
            tools[name] = Tool(
                name=name,
                description=remote.description or remote.title or "",
                input_schema=current_schema(remote.input_schema),
                function=function_for(remote.name),
                read_only=read_only,
                idempotent=read_only or bool(hints and hints.idempotent_hint),
                approval=server.needs_approval(remote.name, name, read_only=read_only),
                # A call may have to connect first, and its own time-out has the clearer message.
                timeout_seconds=server.timeout_seconds + server.connect_seconds + 5,
                trust=server.trust,
                source=server.name,
                origin=None,
                binding=None,
            )
        except ValueError as error:
            problem = shorten(" ".join(str(error).split()), 300)
            logger.warning("MCP server %r: left out %r: %s", server.name, remote.name, problem)
    return [tools[name] for name in sorted(tools)]


def current_schema(schema: dict[str, Any]) -> dict[str, Any]:
    # Some servers write their keys in another order each time that they start.
    current = upgraded(schema, sort_keys=True)
    current.pop("$schema", None)
    return current


def output_of(result: types.CallToolResult) -> Output:
    parts = [_part(block) for block in result.content]
    texts = [part for part in parts if isinstance(part, str)]
    data = result.structured_content
    if data is not None and not _says(texts, data):
        parts.append(structured := json.dumps(data, ensure_ascii=False))
        texts.append(structured)
    return "\n".join(texts) if len(texts) == len(parts) else parts


def _says(texts: list[str], data: Any) -> bool:
    """Most servers give their structured content as text too, whole or an item to a block."""
    values = []
    for text in texts:
        try:
            values.append(json.loads(text))
        except (ValueError, RecursionError):
            values.append(text)
    inner = data["result"] if isinstance(data, dict) and list(data) == ["result"] else data
    return bool(texts) and any(one in (*values, *texts, values, texts) for one in (data, inner))


def _part(block: Any) -> str | Attachment:
    match block.type:
        case "text":
            return str(block.text)
        case "image" | "audio":
            return _attachment(block.data, block.mime_type, "")
        case "resource" if hasattr(block.resource, "text"):
            return str(block.resource.text)
        case "resource":
            resource = block.resource
            return _attachment(resource.blob, resource.mime_type, str(resource.uri))
        case "resource_link":
            return f"[{block.name}: {block.uri}] {block.description or ''}".strip()
    return f"[{block.type} content, which cannot be shown]"


def _attachment(data: str, media_type: str | None, name: str) -> str | Attachment:
    try:
        content = base64.b64decode(data)
        if re.search(r"^text/|json|xml|yaml", media_type or ""):
            return content.decode()
        return Attachment(content, media_type or "", name)
    except ValueError as error:
        return f"[Not shown. {error}]"
