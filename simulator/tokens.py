"""Token counts: four characters each, rounded up per block."""

from typing import Any

import msgspec

CHARS_PER_TOKEN = 4
# Media is priced by what it shows, not by the length of its base64.
IMAGE_TOKENS = 1_500
PDF_TOKENS = 3_000


def count(text: str) -> int:
    return -(-len(text) // CHARS_PER_TOKEN)


def as_text(value: Any) -> str:
    """Compact JSON, which is how structured content is counted and shown to scripts."""
    return msgspec.json.encode(value).decode()
