"""Thinking signatures. Each carries what is needed to check it, so the server keeps nothing."""

import base64
import hashlib
import os

import msgspec

from warmfront.simulator.claude.validate import THINKING_TYPES, Turn
from warmfront.simulator.models import Model
from warmfront.simulator.request import Json
from warmfront.simulator.serving.errors import Rejection


class _Seal(msgspec.Struct, array_like=True):
    id: bytes
    model: str
    tokens: int
    # The hash of all that came before the block, other thinking apart.
    prefix: bytes
    # The last thinking block before this one, and how many there were.
    parent: bytes
    depth: int


_decode_seal = msgspec.msgpack.Decoder(_Seal).decode
_CHECKSUM_BYTES = 8


def _checksum(payload: bytes, text: str) -> bytes:
    return hashlib.sha256(payload + text.encode()).digest()[:_CHECKSUM_BYTES]


def _open(path: str, block: Json) -> _Seal:
    signature = block["signature" if block["type"] == "thinking" else "data"]
    try:
        raw = base64.b64decode(signature, validate=True)
    except ValueError:
        raw = b""
    checksum, payload = raw[:_CHECKSUM_BYTES], raw[_CHECKSUM_BYTES:]
    if checksum != _checksum(payload, block.get("thinking", "")):
        field = "signature" if block["type"] == "thinking" else "data"
        raise Rejection(f"{path}: Invalid `{field}` in `{block['type']}` block")
    return _decode_seal(payload)


def _open_round(turns: list[Turn]) -> list[Turn]:
    """The turns since the last user turn that was not an answer to tool calls."""
    for index in range(len(turns) - 1, -1, -1):
        if turns[index].role == "user" and turns[index].blocks[0][1]["type"] != "tool_result":
            return turns[index + 1 :]
    return turns


class Chain:
    """The thinking blocks of one prompt, checked in order."""

    def __init__(self, name: str, model: Model, settings: Json, turns: list[Turn]) -> None:
        self._name = name
        self._model = model
        behaviour = (settings.get("block_binding") or {}).get("prefix_mismatch_behavior")
        self._drops_mismatches = behaviour == "drop_block"
        self._last = b""
        self._depth = 0
        self.hidden: set[str] = set()
        self.transformations: list[Json] = []

        current = _open_round(turns)
        self._current = {
            path for turn in current for path, b in turn.blocks if b["type"] in THINKING_TYPES
        }
        in_tool_round = any(turn.role == "user" for turn in current)
        if settings.get("type") == "enabled" and in_tool_round and not self._current:
            raise Rejection(
                f"{current[0].blocks[0][0]}: when `thinking` is enabled, an assistant turn that "
                "uses tools must start with its thinking block"
            )

    def admit(self, path: str, block: Json, prefix: bytes) -> int | None:
        """The tokens that the block adds to the prompt, or None if the model does not see it."""
        seal = _open(path, block)
        if seal.model != self._name:
            self._drop(path, "model_binding_mismatch")
        elif not self._model.keeps_thinking and path not in self._current:
            self.hidden.add(path)
        elif not self._model.binds_thinking or self._holds(seal, prefix):
            self._last = seal.id
            self._depth += 1
            return seal.tokens
        elif self._drops_mismatches:
            self._drop(path, "prefix_binding_mismatch")
        else:
            changed = "content" if seal.prefix != prefix else "chain of thinking blocks"
            raise Rejection(
                f"{path}: Invalid `signature` in `thinking` block. The block is bound to a "
                f"different conversation: the {changed} before it has changed."
            )
        return None

    def sign(self, text: str, tokens: int, prefix: bytes) -> str:
        """The signature of a new block that follows the whole prompt."""
        seal = _Seal(os.urandom(8), self._name, tokens, prefix, self._last, self._depth)
        payload = msgspec.msgpack.encode(seal)
        return base64.b64encode(_checksum(payload, text) + payload).decode()

    def _holds(self, seal: _Seal, prefix: bytes) -> bool:
        # The oldest blocks may have gone since. None may go from the middle, or come back.
        unbroken = self._last in (b"", seal.parent) and self._depth <= seal.depth
        return seal.prefix == prefix and unbroken

    def _drop(self, path: str, reason: str) -> None:
        self.hidden.add(path)
        self.transformations.append({"type": "thinking_dropped", "path": path, "reason": reason})
