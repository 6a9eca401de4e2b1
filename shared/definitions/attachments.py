"""Images and PDFs, for user messages and tool results."""

from __future__ import annotations

import io
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from warmfront.shared import limits
from warmfront.shared.errors import InvalidRequest

PDF = "application/pdf"
IMAGE_FORMATS = ("PNG", "JPEG", "GIF", "WEBP")
MEDIA_TYPES = (*(f"image/{name.lower()}" for name in IMAGE_FORMATS), PDF)


@dataclass(frozen=True)
class Attachment:
    """An image or a PDF. Pass it with a message, or return it from a tool.

    Its bytes decide its `media_type`, whatever is stated.
    """

    data: bytes = field(repr=False)
    media_type: str = ""
    name: str = ""
    pixels: int = field(default=0, init=False, repr=False)
    """The longer side of an image."""

    def __post_init__(self) -> None:
        what = self.name or "An attachment"
        if not isinstance(self.data, bytes | bytearray):
            raise InvalidRequest(f"{what} must be bytes. For a file, use Attachment.from_path.")
        if not self.data:
            raise InvalidRequest(f"{what} is empty.")
        limits.require_within("bytes in an attachment", len(self.data), limits.ATTACHMENT_BYTES)
        media_type, pixels = _examine(self.data, what, self.media_type)
        vars(self).update(data=bytes(self.data), media_type=media_type, pixels=pixels)

    @classmethod
    def from_path(cls, path: str | Path) -> Attachment:
        path = Path(path)
        limits.require_within(f"bytes in {path.name}", path.stat().st_size, limits.ATTACHMENT_BYTES)
        with path.open("rb") as file:  # A pipe or a device has no size.
            return cls(file.read(limits.ATTACHMENT_BYTES + 1), name=path.name)


def require_few(attachments: Sequence[Attachment], where: str) -> None:
    limits.require_within(f"attachments in {where}", len(attachments), limits.ATTACHMENTS)
    size = sum(len(attachment.data) for attachment in attachments)
    limits.require_within(f"bytes of attachments in {where}", size, limits.ATTACHED_BYTES)


def _examine(data: bytes, what: str, stated: str) -> tuple[str, int]:
    """The true type, and an image's longer side."""
    from PIL import Image, UnidentifiedImageError

    try:
        with Image.open(io.BytesIO(data), formats=IMAGE_FORMATS) as image:
            side = max(image.size)
            limits.require_within("pixels in an image", image.width * image.height, limits.PIXELS)
            image.draft(None, (1, 1))  # A JPEG is then decoded at an eighth of its size.
            image.load()
            # Some cameras' JPEGs hold a second picture, and Pillow calls them MPO.
            return f"image/{'jpeg' if image.format == 'MPO' else str(image.format).lower()}", side
    except UnidentifiedImageError:
        if b"%PDF" in data[:1024]:
            return PDF, 0
        kind = f"is {stated}" if stated and stated not in MEDIA_TYPES else "is no image or PDF"
        raise InvalidRequest(f"{what} {kind}; models read only {', '.join(MEDIA_TYPES)}.") from None
    except InvalidRequest:
        raise
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise InvalidRequest(f"{what} is a damaged image: {error}") from None
