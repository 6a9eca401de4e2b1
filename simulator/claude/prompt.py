"""A valid request, reduced to what the cache sees: a row of hashed prefixes and its markers."""

import hashlib
from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import msgspec

from warmfront.simulator import tokens
from warmfront.simulator.claude import content, images, server_tools, validate
from warmfront.simulator.claude.output_format import check_format
from warmfront.simulator.claude.thinking import Chain
from warmfront.simulator.models import Model, base_name
from warmfront.simulator.request import Json, Request
from warmfront.simulator.serving.errors import Rejection

TTL_5M, TTL_1H = 300, 3600
MAX_MARKERS = 4

_encode = msgspec.json.encode
_encode_sorted = msgspec.json.Encoder(order="sorted").encode


class Prefix(NamedTuple):
    """The prompt up to and including one block."""

    key: bytes
    tokens: int
    # The unit of the lookback, in which a run of tool blocks counts once.
    position: int


class Marker(NamedTuple):
    block: int
    ttl: int


def _ttl(control: Json) -> int:
    ttl = control.get("ttl") or "5m"
    if control["type"] != "ephemeral" or ttl not in ("5m", "1h"):
        raise Rejection("cache_control: type must be `ephemeral`, and ttl `5m` or `1h`")
    return TTL_1H if ttl == "1h" else TTL_5M


class Prompt:
    def __init__(
        self, body: Json, name: str, model: Model, platform: str, thinking_loses_all: bool
    ) -> None:
        self.name = name
        self.prefixes: list[Prefix] = []
        self.markers: list[Marker] = []
        self.tokens = 0
        self._body = body
        self._tools = validate.read_tools(body)
        self._system = validate.read_system(body)
        self._turns = validate.read_turns(body, model, self._tools)
        self._leaves = list(content.leaves(self._turns))
        images.check_images(self._leaves)
        server_tools.check_tools(self._tools, platform)
        self.waiting_calls = server_tools.waiting_calls(self._turns, self._tools)
        self.chain = Chain(base_name(name), model, body.get("thinking") or {}, self._turns)

        self._merges_runs = not platform.startswith("bedrock")
        self._position = 0
        self._last_kind = ""
        self._last_markable: int | None = None
        self._key = hashlib.sha256(f"{platform} {base_name(name)}".encode())
        # What thinking is bound to: content only, whatever the settings and the key order.
        self._binding = hashlib.sha256()
        self._walk(thinking_loses_all)
        self._place_automatic_marker()
        self._check_markers()

    @property
    def tools(self) -> dict[str, Json]:
        return self._tools

    def sign(self, text: str, size: int) -> str:
        return self.chain.sign(text, size, self._binding.digest())

    def request(self, headers: Mapping[str, str]) -> Request:
        loaded = {b["tool_name"] for b in self._leaves if b["type"] == "tool_reference"}
        return Request(
            "anthropic",
            self.name,
            self._body,
            headers,
            "\n".join(block["text"] for block in self._system),
            [n for n, tool in self._tools.items() if n in loaded or not tool.get("defer_loading")],
            partial(content.render, self._tools, self._system, self._turns, self.chain.hidden),
        )

    def _walk(self, thinking_loses_all: bool) -> None:
        body = self._body
        thinking = {k: v for k, v in (body.get("thinking") or {}).items() if k != "block_binding"}
        reasoning = (thinking, (body.get("output_config") or {}).get("effort"))
        if thinking_loses_all:
            self._salt(reasoning)

        # Server-side web search changes the system prompt, and leaves the tools before it cached.
        shown = [tool for tool in self._tools.values() if not tool.get("defer_loading")]
        searches = [tool for tool in shown if str(tool.get("type")).startswith("web_search")]
        for tool in shown:
            if tool not in searches:
                self._add("tools", tool)
        self.tools_key = self._binding.digest()

        cites = any(b["type"] == "document" and _cites(b) for b in self._leaves)
        if output_format := (body.get("output_config") or {}).get("format"):
            check_format(output_format, cites)
            self.tokens += tokens.count(tokens.as_text(output_format["schema"]))
        self._salt((body.get("speed") or "standard", cites, output_format))
        for block in (*searches, *self._system):
            self._add("system", block)
        self.system_key = self._binding.digest()

        has_images = any(block["type"] == "image" for block in self._leaves)
        self._salt((body.get("tool_choice") or {"type": "auto"}, has_images, reasoning))
        for turn in self._turns:
            for path, block in turn.blocks:
                if block["type"] not in validate.THINKING_TYPES:
                    self._add(turn.role, block)
                elif (size := self.chain.admit(path, block, self._binding.digest())) is not None:
                    self._key.update(_encode(block.get("signature") or block["data"]))
                    self._close_prefix("thinking", size)

    def _salt(self, settings: Any) -> None:
        self._key.update(_encode_sorted(settings))

    def _add(self, role: str, block: Json) -> None:
        kind = block.get("type") or "custom"
        plain = content.canonical(block, self._tools)
        digest = hashlib.sha256(_encode_sorted((role, plain))).digest()
        self._binding.update(digest)
        self._key.update(digest)
        # The model reads these two as they were written, so their key order counts.
        if ordered := block.get("input") or block.get("input_schema"):
            self._key.update(_encode(ordered))
        self._close_prefix(kind, content.size(plain))

        self._last_markable = len(self.prefixes) - 1
        inner = block.get("content") if kind == "tool_result" else None
        for marked in (*inner, block) if isinstance(inner, list) else (block,):
            if control := marked.get("cache_control"):
                self.markers.append(Marker(self._last_markable, _ttl(control)))

    def _close_prefix(self, kind: str, size: int) -> None:
        in_run = kind == self._last_kind and kind in ("tool_use", "tool_result")
        self._position += not (in_run and self._merges_runs)
        self._last_kind = kind
        self.tokens += size
        self.prefixes.append(Prefix(self._key.digest(), self.tokens, self._position))

    def _place_automatic_marker(self) -> None:
        control = self._body.get("cache_control")
        if not control or self._last_markable is None:
            return
        marker = Marker(self._last_markable, _ttl(control))
        if not self.markers or self.markers[-1].block != marker.block:
            self.markers.append(marker)
        elif self.markers[-1].ttl != marker.ttl:
            raise Rejection("cache_control: the last block already has a different ttl")

    def _check_markers(self) -> None:
        if len(self.markers) > MAX_MARKERS:
            raise Rejection(
                f"A maximum of {MAX_MARKERS} blocks with cache_control may be provided. "
                f"Found {len(self.markers)}."
            )
        ttls = [marker.ttl for marker in self.markers]
        if ttls != sorted(ttls, reverse=True):
            raise Rejection(
                "cache_control: a ttl='1h' block must not come after a ttl='5m' block. "
                "The order is tools, system, messages."
            )


def _cites(document: Json) -> bool:
    return bool((document.get("citations") or {}).get("enabled"))
