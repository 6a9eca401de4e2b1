"""A request of either protocol as a list of blocks, checked as OpenAI checks it."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from warmfront.simulator import tokens
from warmfront.simulator.request import Json, Part, Provider, Request, ToolResult
from warmfront.simulator.serving.errors import Rejection

ERROR = "Error: "
"""Neither protocol flags a tool's failure, so scripts see a result that begins so as one."""
_NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")
_IMAGE = re.compile(r"data:image/(png|jpeg|webp|gif);base64,")


@dataclass(frozen=True)
class Block:
    part: Part
    key: bytes
    """The hash of the prompt up to its end."""
    end: int
    """The tokens up to its end."""
    ttl: str | None = None
    """Of its breakpoint."""


@dataclass
class Prompt:
    provider: Provider
    body: Json
    blocks: list[Block] = field(default_factory=list)
    tools: list[str] = field(default_factory=list)
    _open_calls: dict[str, str] = field(default_factory=dict)
    _call_ids: set[str] = field(default_factory=set)

    @property
    def name(self) -> str:
        return str(self.body["model"])

    @property
    def tokens(self) -> int:
        return self.blocks[-1].end if self.blocks else 0

    def request(self, headers: Mapping[str, str]) -> Request:
        parts = [block.part for block in self.blocks]
        system = "\n".join(part.text for part in parts if part.role == "system")
        return Request(
            self.provider, self.name, self.body, headers, system, self.tools, lambda: parts
        )

    def add(
        self, part: Part, count: int | None = None, ttl: str | None = None, identity: str = ""
    ) -> None:
        before = self.blocks[-1].key if self.blocks else self.name.encode()
        key = hashlib.sha256(before + f"{part.role}\0{part.text}\0{identity}".encode()).digest()
        count = tokens.count(part.text) if count is None else count
        self.blocks.append(Block(part, key, self.tokens + count, ttl))

    def add_tool(self, function: Json) -> None:
        name, schema = _checked(function["name"]), function.get("parameters") or {"type": "object"}
        if schema.get("type") != "object" or schema.keys() & {"oneOf", "anyOf", "allOf", "enum"}:
            raise Rejection(
                f"Invalid schema for function '{name}': schema must have type 'object' and not "
                "have 'oneOf'/'anyOf'/'allOf'/'enum'/'not' at the top level."
            )
        self.tools.append(name)
        self.add(Part("tools", tokens.as_text(function)))

    def add_media(self, role: str, url: str, *, is_file: bool, ttl: str | None = None) -> None:
        if not (url.startswith("data:application/pdf;base64,") if is_file else _IMAGE.match(url)):
            raise Rejection("Invalid image or file: expected a data URL of a supported type.")
        count = tokens.PDF_TOKENS if is_file else tokens.IMAGE_TOKENS
        self.add(Part(role, "[document]" if is_file else "[image]"), count, ttl, url)

    def add_call(self, id: str, name: str, arguments: str) -> None:
        if id in self._call_ids or not 0 < len(id) <= 64:
            raise Rejection(f"Invalid call id {id!r}: it is empty, too long or used twice.")
        self._call_ids.add(id)
        self._open_calls[id] = _checked(name)
        self.add(Part("assistant", name + arguments), identity=id)

    def result(self, id: str, text: str) -> ToolResult:
        if id not in self._open_calls:
            raise Rejection(f"No tool call found for function call output with call_id {id}.")
        return ToolResult(
            self._open_calls.pop(id), text.removeprefix(ERROR), text.startswith(ERROR)
        )

    def require_answers(self) -> None:
        for id in self._open_calls:
            raise Rejection(f"No tool output found for function call {id}.")


def _checked(name: str) -> str:
    if not _NAME.fullmatch(name):
        raise Rejection(f"Invalid function name {name!r}: it does not match {_NAME.pattern}.")
    return name


def require_known(fields: Json, known: frozenset[str]) -> None:
    for name in fields.keys() - known:
        raise Rejection(f"Unknown parameter: '{name}'.")
