"""What a step that is about to start has been given: a prompt, or a function's arguments."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from warmfront.orchestrator.graph.templates import is_present
from warmfront.shared.definitions.pipeline import WorkStep
from warmfront.shared.text import digest


@dataclass(frozen=True)
class Work:
    step: WorkStep
    items: list[Any] | None

    @property
    def runs(self) -> int:
        return 1 if self.items is None else len(self.items)

    @cached_property
    def present(self) -> list[int]:
        """The places of the runs that will begin."""
        if self.items is None:
            return [0]
        return [index for index, item in enumerate(self.items) if is_present(item)]

    def omitted(self) -> Iterator[tuple[int, Any]]:
        return ((n, item) for n, item in enumerate(self.items or ()) if not is_present(item))

    @cached_property
    def item_keys(self) -> list[str]:
        """Equal for items on which it would do the same work, and empty for those left out."""
        places = enumerate(self.items or ())
        return [digest(*self._given(n))[:16] if is_present(item) else "" for n, item in places]

    def _given(self, place: int) -> list[str]:
        raise NotImplementedError

    @property
    def fingerprint(self) -> str:
        """Of the values that it was given, apart from a map's items."""
        raise NotImplementedError

    def shown(self, chars: int) -> str:
        """For a person who is to approve it, with each value cut to this length."""
        raise NotImplementedError
