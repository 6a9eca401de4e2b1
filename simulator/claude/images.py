"""The 400s that images earn."""

import base64
import io
from functools import lru_cache

from warmfront.simulator.request import Json
from warmfront.simulator.serving.errors import Rejection

MOST_IMAGES, MANY_IMAGES = 100, 20
MOST_BASE64_BYTES = 5 * 1024 * 1024


def check_images(blocks: list[Json]) -> None:
    sources = [block["source"] for block in blocks if block["type"] == "image"]
    if len(sources) > MOST_IMAGES:
        raise Rejection(f"messages: a request may hold at most {MOST_IMAGES} images")
    longest = 2_000 if len(sources) > MANY_IMAGES else 8_000
    for source in (source for source in sources if source["type"] == "base64"):
        if len(source["data"]) > MOST_BASE64_BYTES:
            raise Rejection("image.source.base64: image exceeds 5 MB maximum")
        media_type, side = _examine(source["data"])
        if media_type != source["media_type"]:
            raise Rejection(
                f"image.source.base64: The image was specified using the {source['media_type']} "
                f"media type, but the image appears to be a {media_type} image"
            )
        if side > longest:
            raise Rejection(f"image.source.base64: image dimensions exceed {longest} pixels")


@lru_cache(maxsize=32)
def _examine(data: str) -> tuple[str, int]:
    from PIL import Image

    try:
        with Image.open(io.BytesIO(base64.b64decode(data))) as image:
            return f"image/{image.format}".lower().replace("mpo", "jpeg"), max(image.size)
    except OSError:
        raise Rejection("Could not process image") from None
