"""Tools that Claude's API runs itself: their blocks, their loop, and what must come back."""

import base64
import hashlib
import secrets
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from warmfront.simulator import tokens
from warmfront.simulator.claude.validate import Turn
from warmfront.simulator.request import Json
from warmfront.simulator.script import Citation, Reply, ServerCall
from warmfront.simulator.serving.errors import ApiError, Rejection

ITERATIONS = 10
SEARCH_USD = 0.01
SANDBOX_USD = 0.05 * 5 / 60
_CALLED_AS = {"code_execution": "bash_code_execution"}
_ARGUMENTS = {"web_search": "query", "web_fetch": "url", "code_execution": "command"}
_OFFERED = {"anthropic": ("",), "vertex": ("web_search_20250305",)}
"""How the types that a platform has begin."""


def sealed(text: str) -> str:
    data = text.encode()
    return base64.b64encode(hashlib.sha256(data).digest()[:8] + data).decode()


def opened(seal: str) -> str:
    text = base64.b64decode(seal)[8:].decode()
    if sealed(text) != seal:
        raise Rejection("Invalid `encrypted_content` in `search_result` block")
    return text


def is_result(block: Json) -> bool:
    return str(block.get("type")).endswith("_tool_result")


def result_text(block: Json) -> str:
    content = block["content"]
    if isinstance(content, list):
        return "\n".join(opened(one["encrypted_content"]) for one in content)
    page = content.get("content") or {}
    return str(page["source"]["data"] if page else content.get("stdout") or content)


def check_tools(tools: dict[str, Json], platform: str) -> None:
    for name in tools.keys() & _ARGUMENTS.keys():
        kind = tools[name].get("type")
        if kind and not kind.startswith(_OFFERED.get(platform, ())):
            raise Rejection(f"tools: Input tag '{kind}' does not match any of the expected tags")
        if tools[name].get("allowed_domains") and tools[name].get("blocked_domains"):
            raise Rejection(f"tools.{name}: allowed_domains and blocked_domains exclude each other")


def waiting_calls(turns: list[Turn], tools: dict[str, Json]) -> list[Json]:
    """The calls that this request goes on with. Raises if a block is parted from its source."""
    waiting: dict[str, Json] = {}
    found: set[str] = set()
    documents = 0
    for turn in turns:
        for path, block in turn.blocks:
            inner = block.get("content") if block["type"] == "tool_result" else None
            nested = inner if isinstance(inner, list) else ()
            documents += sum(one["type"] == "document" for one in (block, *nested))
            if block["type"] == "server_tool_use":
                waiting[block["id"]] = block
            elif is_result(block):
                if waiting.pop(block["tool_use_id"], None) is None:
                    raise Rejection(f"{path}: `{block['type']}` has no `server_tool_use` before it")
                documents += block["type"] == "web_fetch_tool_result"
                if isinstance(block["content"], list):
                    found.update(one["url"] for one in block["content"])
            elif waiting and turn.role == "user" and block["type"] != "tool_result":
                raise Rejection(f"{path}: a `server_tool_use` before it has no result block")
            for cited in (block.get("citations") or ()) if block["type"] == "text" else ():
                if "encrypted_index" in cited and opened(cited["encrypted_index"]) not in found:
                    raise Rejection(f"{path}.citations: Could not find search result for citation")
                if cited.get("document_index", -1) >= documents:
                    raise Rejection(f"{path}.citations: Invalid document index")
    for call in waiting.values():
        if _tool_of(call) not in tools:
            raise Rejection(f"`server_tool_use` {call['id']} has no result, and its tool is gone")
    return list(waiting.values())


def _tool_of(call: Json) -> str:
    return next((tool for tool, name in _CALLED_AS.items() if name == call["name"]), call["name"])


@dataclass
class Run:
    """What the server's loop adds to one reply."""

    blocks: list[Json] = field(default_factory=list)
    input_tokens: int = 0
    """Of every pass but the first. Each reads the prompt again, with all the results so far."""
    uses: Counter[str] = field(default_factory=Counter)
    paused: bool = False

    def fees(self, tools: dict[str, Json]) -> float:
        is_free = tools.keys() & {"web_search", "web_fetch"}
        sandbox = SANDBOX_USD if self.uses["code_execution"] and not is_free else 0
        return self.uses["web_search"] * SEARCH_USD + sandbox


class ServerLoop:
    def __init__(self) -> None:
        self._waiting: dict[str, ServerCall] = {}
        self.containers: set[str] = set()

    def run(self, reply: Reply, tools: dict[str, Json], waiting: list[Json], prompt: int) -> Run:
        run = Run()
        for block in waiting:
            call = self._waiting.get(block["id"]) or ServerCall(_tool_of(block), "")
            prompt += (size := _answer(run, block["id"], call, tools))
            run.input_tokens += size
        calls = reply.server_calls[: ITERATIONS + 1]
        run.paused = len(calls) > ITERATIONS or bool(calls and reply.stop_reason == "pause_turn")
        for number, call in enumerate(calls, 1):
            if "type" not in tools.get(call.tool, ()):
                raise ApiError(500, f"The script used {call.tool}, which the request lacks.")
            block = {
                "type": "server_tool_use",
                "id": f"srvtoolu_{secrets.token_hex(12)}",
                "name": _CALLED_AS.get(call.tool, call.tool),
                "input": {_ARGUMENTS[call.tool]: call.input},
            }
            run.blocks.append(block)
            if number == len(calls) and (run.paused or reply.tool_calls):
                self._waiting[str(block["id"])] = call
            else:
                prompt += call.tokens + _answer(run, str(block["id"]), call, tools)
                run.input_tokens += prompt
        return run

    def container(self, wanted: str | None, run: Run) -> Json | None:
        if wanted and wanted not in self.containers:
            raise Rejection(f"Container {wanted} has expired")
        if not (wanted or run.uses["code_execution"]):
            return None
        self.containers.add(name := wanted or f"container_{secrets.token_hex(12)}")
        return {"id": name}


def _answer(run: Run, call_id: str, call: ServerCall, tools: dict[str, Json]) -> int:
    """Adds its result, and returns the size of that."""
    kind = f"{_CALLED_AS.get(call.tool, call.tool)}_tool_result"
    content: Json | list[Json]
    if run.uses[call.tool] == tools[call.tool].get("max_uses"):
        content = {"type": f"{kind}_error", "error_code": "max_uses_exceeded"}
    else:
        run.uses[call.tool] += 1
        content = _content(call)
    run.blocks.append({"type": kind, "tool_use_id": call_id, "content": content})
    return tokens.count(result_text(run.blocks[-1]))


def _content(call: ServerCall) -> Json | list[Json]:
    if call.tool == "web_search":
        found = {"type": "web_search_result", "title": call.title, "url": call.url}
        return [found | {"encrypted_content": sealed(call.result)}]
    if call.tool == "web_fetch":
        source = {"type": "text", "media_type": "text/plain", "data": call.result}
        page = {"type": "document", "source": source, "title": call.title}
        return {"type": "web_fetch_result", "url": call.input, "content": page}
    ran = {"stdout": call.result, "stderr": "", "return_code": 0, "content": []}
    return {"type": "bash_code_execution_result", **ran}


def text_blocks(reply: Reply) -> Iterator[Json]:
    """Each part that is cited is a block of its own."""
    rest = reply.text
    for citation in reply.citations:
        if citation.text in rest:
            before, _, rest = rest.partition(citation.text)
            yield from [{"type": "text", "text": before}] if before else ()
            yield {"type": "text", "text": citation.text, "citations": [_location(citation)]}
    yield from [{"type": "text", "text": rest}] if rest else ()


def _location(cited: Citation) -> Json:
    if cited.url:
        source = {"url": cited.url, "title": cited.title, "encrypted_index": sealed(cited.url)}
        return {"type": "web_search_result_location", "cited_text": cited.quote, **source}
    return {
        "type": "page_location",
        "cited_text": cited.quote,
        "document_index": cited.document,
        "document_title": cited.title,
        "start_page_number": cited.page,
        "end_page_number": cited.page + 1,
    }
