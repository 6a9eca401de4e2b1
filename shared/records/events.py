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
    agent: str | None = None

    @property
    def delegated(self) -> bool:
        """Whether it comes from a sub-agent, whose run's id extends its parent's."""
        return self.run is not None and self.run.count(".") > 2

    @property
    def text(self) -> str:
        """The new text of the answer. Empty for other events, and for a sub-agent's text."""
        return str(self.data["text"]) if self.type == "text.delta" and not self.delegated else ""
