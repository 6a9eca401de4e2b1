"""The ways in which a run leaves its loop early."""

from __future__ import annotations

from warmfront.shared.errors import Failure


class Halt(Exception):
    """The run fails."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.kind)
        self.failure = failure


class MissingCode(Halt):
    """This worker lacks something that the run needs. Another worker may have it."""

    def __init__(self, message: str) -> None:
        super().__init__(Failure("configuration", message))


class Pause(Exception):
    """The run gives its slot up: for some seconds or, with none given, until it is woken."""

    def __init__(self, reason: str, seconds: float | None = None) -> None:
        super().__init__(reason)
        self.reason = reason
        self.seconds = seconds


class LeaseLost(Exception):
    """The run was cancelled, or another worker has it. Nothing more may be written."""
