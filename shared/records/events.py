"""What a job reports while it runs. Part of the stored format."""

from __future__ import annotations

from typing import Any

from msgspec import Struct


class Event(Struct, frozen=True, omit_defaults=True):
    """One thing that happened. `docs/events.md` lists the types and their `data`."""

    type: str
    at: float = 0.0
    step: str | None = None
    run: str | None = None
    data: dict[str, Any] = {}
    id: str = ""
    """Pass it as `after` to read on from here."""

    @property
    def text(self) -> str:
        """The new text of a `text.delta`; empty for other events."""
        return str(self.data["text"]) if self.type == "text.delta" else ""
