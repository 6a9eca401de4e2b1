"""Images as a provider takes them."""

from __future__ import annotations

import base64
import io
import threading
from collections.abc import Callable, Sequence
from typing import NamedTuple

from cachetools import LRUCache, cached

from warmfront.shared.catalogue.models import MediaLimits
from warmfront.shared.definitions.attachments import PDF
from warmfront.shared.records.messages import Media
from warmfront.workers.context.entries import Entry

CONVERTED_BYTES = 50_000_000


class Encoded(NamedTuple):
    media_type: str
    base64: str


def encoder_for(
    entries: Sequence[Entry], limits: MediaLimits, load: Callable[[str], bytes]
) -> Callable[[Media], Encoded]:
    """For one request, whose other images decide how large each may be."""
    media = [b for e in entries if e.has_media for b in e.blocks if isinstance(b, Media)]
    images = [one for one in media if one.media_type != PDF]
    pixels = limits.pixels_of_many if len(images) > limits.many else limits.pixels
    size = limits.image_bytes
    if images and sum(min(one.size, size) for one in images) > limits.total_bytes:
        size = limits.total_bytes // len(images)

    def encode(one: Media) -> Encoded:
        media_type, data = one.media_type, load(one.ref)
        fits = one.pixels <= pixels and len(data) <= size and media_type not in limits.refused
        if media_type != PDF and not fits:
            media_type, data = _converted(one.ref, pixels, size, data)
        return Encoded(media_type, base64.b64encode(data).decode())

    return encode


@cached(
    LRUCache(CONVERTED_BYTES, getsizeof=lambda converted: len(converted[1])),
    key=lambda ref, pixels, size, data: (ref, pixels, size),
    lock=threading.Lock(),
)
def _converted(ref: str, pixels: int, size: int, data: bytes) -> tuple[str, bytes]:
    """A PNG if that fits, since it keeps text sharp, and otherwise ever smaller JPEGs."""
    from PIL import Image, ImageOps

    with Image.open(io.BytesIO(data)) as opened:
        kind = "PNG" if opened.format in ("PNG", "GIF") and len(data) <= size else "JPEG"
        image = ImageOps.exif_transpose(opened).convert("RGBA")
    flat = Image.new("RGB", image.size, "white")
    flat.paste(image, mask=image)
    while True:
        flat.thumbnail((pixels, pixels))
        flat.save(output := io.BytesIO(), kind, quality=85)
        if output.tell() <= size:
            return f"image/{kind.lower()}", output.getvalue()
        pixels, kind = max(flat.size) * (3 if kind == "JPEG" else 4) // 4, "JPEG"
