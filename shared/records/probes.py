"""An audit's question to a worker, and its answer. Part of the stored format."""

from __future__ import annotations

from msgspec import Struct

from warmfront.shared.records.messages import ToolCall


class Probe(Struct, frozen=True, omit_defaults=True):
    """Asks for the reply `ref` of a session once more."""

    session: str
    ref: int
    whole: bool = False
    """Whether the prompt is the whole history, and not what was sent."""
    kept_layers: tuple[str, ...] = ()
    """Their edits stand even then."""
    follows: int = 0
    """The reply that was asked for just before, whose prompt may still be cached."""


class Action(Struct, frozen=True):
    text: str = ""
    calls: tuple[ToolCall, ...] = ()
