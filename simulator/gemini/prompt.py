"""A request's system instruction, tools and contents, checked and laid out as a row of blocks."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

import msgspec

from warmfront.simulator import tokens
from warmfront.simulator.gemini import signatures
from warmfront.simulator.models import Model
from warmfront.simulator.request import Json, Part, Request, ToolResult
from warmfront.simulator.serving.errors import Rejection

_FUNCTION_NAME = re.compile(r"[a-zA-Z_][a-zA-Z0-9_.:-]{0,63}")
_encode_sorted = msgspec.json.Encoder(order="sorted").encode


@lru_cache(maxsize=256)
def _camel_case(name: str) -> str:
    return re.sub(r"_([a-z])", lambda match: match[1].upper(), name)


def fields(message: Json | None) -> Json:
    """One level of an API message, in which each key may be spelt in either case."""
    return {_camel_case(k): v for k, v in (message or {}).items() if v is not None}


class Block(NamedTuple):
    part: Part
    tokens: int
    # What tells this block from another with the same text: ids, signatures and media.
    identity: bytes = b""


class _Content(NamedTuple):
    role: str
    parts: list[Json]

    def having(self, field: str) -> list[Json]:
        return [part for part in self.parts if field in part]


class Prompt:
    """`source` has the fields that a request and a cache have in common."""

    def __init__(self, source: Json, model: Model, *, complete: bool) -> None:
        self._model = model
        self._functions: list[str] = []
        self.blocks: list[Block] = []
        for part in fields(source.get("systemInstruction")).get("parts", ()):
            self._add_text("system", part["text"])
        self._system = "\n".join(block.part.text for block in self.blocks)
        for tool in source.get("tools", ()):
            self._add_tool(fields(tool))
        if config := source.get("toolConfig"):
            self.blocks.append(Block(Part("tools", ""), 0, _encode_sorted(config)))

        contents = _read_contents(source.get("contents", ()))
        for content in contents:
            for part in content.parts:
                self._add_part(content.role, part)
        _check_pairs(contents)
        if complete:
            _check_current_turn(contents)
        self.tokens = sum(block.tokens for block in self.blocks)

    def request(self, name: str, body: Json, headers: Mapping[str, str]) -> Request:
        parts = [block.part for block in self.blocks]
        return Request("gemini", name, body, headers, self._system, self._functions, parts.copy)

    def _add_text(self, role: str, text: str) -> None:
        if not isinstance(text, str):
            raise Rejection("Invalid value at 'text': expected a string.")
        self.blocks.append(Block(Part(role, text, is_text=True), tokens.count(text)))

    def _add_tool(self, tool: Json) -> None:
        for declaration in tool.get("functionDeclarations", ()):
            name = declaration["name"]
            if not _FUNCTION_NAME.fullmatch(name):
                raise Rejection(f"Invalid function name: {name}")
            if name in self._functions:
                raise Rejection(f"Duplicate function declaration found: {name}")
            self._functions.append(name)
            text = _encode_sorted(fields(declaration)).decode()
            self.blocks.append(Block(Part("tools", text), tokens.count(text)))

    def _add_part(self, role: str, part: Json) -> None:
        call = part.get("functionCall")
        if signature := part.get("thoughtSignature"):
            size = signatures.thought_tokens(signature, call["name"] if call else "")
            size = size if self._model.keeps_thinking else 0
            self.blocks.append(Block(Part(role, ""), size, signature.encode()))
        if call:
            text = call["name"] + _encode_sorted(call.get("args") or {}).decode()
            self.blocks.append(Block(Part(role, text), tokens.count(text), _id(call)))
        elif response := part.get("functionResponse"):
            result = _result(response)
            size = tokens.count(result.name + result.text)
            self.blocks.append(Block(Part(role, result.text, result=result), size, _id(response)))
            for inner in response.get("parts") or ():
                self._add_media(role, fields(inner))
        elif "inlineData" in part or "fileData" in part:
            self._add_media(role, part)
        elif "text" in part:
            # A thought's summary is for the reader. Its signature is what the model gets.
            if not part.get("thought"):
                self._add_text(role, part["text"])
        elif role == "assistant" and (own := part.keys() - {"thoughtSignature", "thought"}):
            # A server tool's call or result, or a part that a script made up.
            text = _encode_sorted({name: part[name] for name in own}).decode()
            self.blocks.append(Block(Part(role, text), tokens.count(text)))
        elif not signature:
            raise Rejection("contents.parts: required oneof field 'data' must be initialized.")

    def _add_media(self, role: str, part: Json) -> None:
        media = fields(part.get("inlineData") or part["fileData"])
        if media.get("mimeType") == "image/gif":
            raise Rejection("Unsupported MIME type: image/gif")
        is_pdf = media.get("mimeType") == "application/pdf"
        size = tokens.PDF_TOKENS if is_pdf else tokens.IMAGE_TOKENS
        label = "[document]" if is_pdf else "[image]"
        self.blocks.append(Block(Part(role, label), size, _encode_sorted(media)))


def _id(call_or_response: Json) -> bytes:
    return str(call_or_response.get("id")).encode()


def _result(function_response: Json) -> ToolResult:
    response = function_response["response"]
    if not isinstance(response, dict):
        raise Rejection("Invalid value at 'function_response.response': expected an object.")
    # A lone string is unwrapped, so that a script reads the same text from both providers.
    only = next(iter(response.values())) if len(response) == 1 else None
    text = only if isinstance(only, str) else _encode_sorted(response).decode()
    return ToolResult(function_response["name"], text, "error" in response)


def _read_contents(raw: list[Json]) -> list[_Content]:
    contents: list[_Content] = []
    for index, content in enumerate(raw):
        role = content.get("role") or "user"
        if role not in ("user", "model"):
            raise Rejection("Please use a valid role: user, model.")
        if not content.get("parts"):
            raise Rejection(f"contents[{index}].parts: contents.parts must not be empty.")
        parts = [fields(part) for part in content["parts"]]
        # A streamed reply may be replayed chunk by chunk.
        if role == "model" and contents and contents[-1].role == "assistant":
            contents[-1].parts.extend(parts)
        else:
            contents.append(_Content("assistant" if role == "model" else "user", parts))
    return contents


def _check_pairs(contents: list[_Content]) -> None:
    calls: list[Json] = []
    for content in contents:
        if content.having("functionCall" if content.role == "user" else "functionResponse"):
            raise Rejection("Function calls must have role model, and their responses role user.")
        responses = [part["functionResponse"] for part in content.having("functionResponse")]
        if len(responses) != len(calls):
            raise Rejection(
                "Please ensure that the number of function response parts is equal to the number "
                "of function call parts of the function call turn."
            )
        for call, response in zip(calls, responses, strict=True):
            if (call.get("id"), call["name"]) != (response.get("id"), response["name"]):
                raise Rejection(
                    f"The response to function call `{call['name']}` must have its id and name, "
                    "and come in the order of the calls."
                )
        calls = [part["functionCall"] for part in content.having("functionCall")]


def _check_current_turn(contents: list[_Content]) -> None:
    if contents[-1].role != "user":
        raise Rejection("Requests ending with a model turn are not supported.")
    for content in reversed(contents):
        if content.role == "user" and not content.having("functionResponse"):
            return
        calls = content.having("functionCall")
        if calls and not calls[0].get("thoughtSignature"):
            raise Rejection(
                f"Function call `{calls[0]['functionCall']['name']}` is missing a "
                "thought_signature in functionCall parts."
            )
