"""Claude's server tools and citations, and the blocks that Warmfront does not act on."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

from warmfront.shared.definitions.server_tools import ServerTool, WebFetch, WebSearch
from warmfront.shared.records.messages import Citation, Native
from warmfront.shared.text import well_formed
from warmfront.workers.context.entries import Entry
from warmfront.workers.providers.base import as_json, server_result

Json = dict[str, Any]

_TYPES = {
    "web_search": "web_search_20260318",
    "web_fetch": "web_fetch_20260318",
    "code_execution": "code_execution_20260521",
}
_SEARCH_ON_VERTEX = "web_search_20250305"


def definition_of(tool: ServerTool, platform: str) -> Json:
    defined: Json = {"type": _TYPES[tool.name], "name": tool.name}
    if not isinstance(tool, WebSearch | WebFetch):
        return defined
    defined |= tool.model_dump(mode="json", exclude_defaults=True) | {"max_uses": tool.uses}
    if isinstance(tool, WebFetch):
        defined["citations"] = {"enabled": True}
    if platform == "vertex":
        return defined | {"type": _SEARCH_ON_VERTEX}
    # Left to itself it runs inside a sandbox, whose output has no limit.
    return defined | {"allowed_callers": ["direct"]}


def is_server_call(block: Json) -> bool:
    return str(block["type"]).endswith("_tool_use")


def native(block: Json) -> Native:
    if is_server_call(block):
        text = well_formed(f"[{block.get('name')}({as_json(block.get('input'))})]")
        return Native(as_json(block), text, opens=block.get("id") or "")
    if answered := block.get("tool_use_id"):
        text = server_result("\n".join(_readable(block.get("content"))))
        return Native(as_json(block), text, closes=answered)
    return Native(as_json(block))


def _readable(content: Any) -> Iterator[str]:
    """What a result says in the clear. A search's own text is encrypted."""
    if isinstance(content, list):
        for item in content:
            yield " ".join(_readable(item))
    elif isinstance(content, dict) and content.get("type") != "base64":
        for field in ("title", "url", "error_code", "stdout", "stderr", "text", "data"):
            yield from _readable(content.get(field))
        yield from _readable(content.get("source") or content.get("content"))
    elif isinstance(content, str) and content:
        yield content


def citations_in(blocks: Sequence[Json], earlier: Sequence[Entry]) -> tuple[Citation, ...]:
    @cache
    def addresses() -> dict[str, str]:
        """A citation names a fetched page only by its title."""
        before = (b for entry in earlier for b in entry.blocks if isinstance(b, Native))
        fetched = (json.loads(b.json) for b in before if "web_fetch_result" in b.json)
        return dict(filter(None, map(_page_in, [*fetched, *blocks])))

    def citation(text: str, cited: Json) -> Citation:
        title = cited.get("title") or cited.get("document_title") or ""
        url = cited.get("url") or cited.get("source") or addresses().get(title, "")
        first = cited.get("start_page_number")
        pages = (first, max(first, cited.get("end_page_number", 0) - 1)) if first else None
        quote = cited.get("cited_text") or ""
        return Citation(text, well_formed(url), well_formed(title), well_formed(quote), pages)

    texts = (block for block in blocks if block["type"] == "text")
    return tuple(citation(b["text"], cited) for b in texts for cited in b.get("citations") or ())


def _page_in(block: Json) -> tuple[str, str] | None:
    result = block.get("content") if block.get("type") == "web_fetch_tool_result" else None
    if not (isinstance(result, dict) and result.get("url")):
        return None
    return (result.get("content") or {}).get("title") or "", result["url"]
