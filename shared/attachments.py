"""Images and PDFs, for user messages and tool results."""

from __future__ import annotations

import mimetypes
from dataclasses import dataclass, field
from pathlib import Path

from warmfront.shared.errors import InvalidRequest
from warmfront.shared.limits import ATTACHMENT_BYTES, require_within

PDF = "application/pdf"
MEDIA_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp", PDF)


@dataclass(frozen=True)
class Attachment:
    """An image or a PDF. Pass it with a message, or return it from a tool."""

    data: bytes = field(repr=False)
    media_type: str
    name: str = ""

    def __post_init__(self) -> None:
        if self.media_type not in MEDIA_TYPES:
            known = ", ".join(MEDIA_TYPES)
            what = self.name or "An attachment"
            raise InvalidRequest(f"{what} is {self.media_type}; models read only {known}.")
        if not self.data:
            raise InvalidRequest(f"{self.name or 'An attachment'} is empty.")
        require_within("bytes in an attachment", len(self.data), ATTACHMENT_BYTES)

    @classmethod
    def from_path(cls, path: str | Path) -> Attachment:
        path = Path(path)
        media_type = "image/webp" if path.suffix == ".webp" else mimetypes.guess_type(path)[0]
        return cls(path.read_bytes(), media_type or "of an unknown type", path.name)
