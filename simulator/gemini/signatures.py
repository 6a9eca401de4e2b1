"""Thought signatures: a token count, sealed to the kind of part that it came on."""

import base64
import hashlib
import os

from warmfront.simulator.serving.errors import Rejection

_SKIP = "skip_thought_signature_validator"
_CHECKSUM_BYTES = 8


def _checksum(payload: bytes, function: str) -> bytes:
    return hashlib.sha256(payload + function.encode()).digest()[:_CHECKSUM_BYTES]


def sign(thought_tokens: int, function: str = "") -> str:
    payload = os.urandom(6) + thought_tokens.to_bytes(4)
    return base64.b64encode(_checksum(payload, function) + payload).decode()


def thought_tokens(signature: str, function: str = "") -> int:
    """The size of the thoughts that a signature brings back. Either base64 alphabet will do."""
    try:
        raw = base64.urlsafe_b64decode(signature + "==")
    except ValueError:
        raw = b""
    if signature == _SKIP or raw == _SKIP.encode():
        return 0
    checksum, payload = raw[:_CHECKSUM_BYTES], raw[_CHECKSUM_BYTES:]
    if checksum != _checksum(payload, function):
        raise Rejection("Corrupted thought signature.")
    return int.from_bytes(payload[-4:])
