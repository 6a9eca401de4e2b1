"""Errors that callers see, and failures as the values that workers store."""

from __future__ import annotations

import difflib
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Literal

from msgspec import Struct

if TYPE_CHECKING:
    from warmfront.orchestrator.client.results import Result

FailureKind = Literal[
    "budget",
    "cancelled",
    "deadline",
    "timeout",
    "provider",
    "credentials",
    "configuration",
    "refused",
    "blocked",
    "truncated",
    "max_steps",
    "repeating",
    "invalid_output",
    "context",
    "rejected",
    "skipped",
    "function",
    "interrupted",
    "internal",
]


class Failure(Struct, frozen=True, omit_defaults=True):
    """Why a run, a step or a job did not succeed."""

    kind: FailureKind
    message: str
    details: dict[str, Any] = {}

    @property
    def stops_job(self) -> bool:
        """Whether every other run of the job would fail in the same way."""
        shared_cap = self.kind == "budget" and self.details.get("scope") != "run"
        return shared_cap or self.kind == "credentials" or "outage" in self.details

    @property
    def worth_retrying(self) -> bool:
        kinds = ("timeout", "provider", "refused", "truncated", "invalid_output", "function")
        return self.kind in kinds and not (self.stops_job or "returned" in self.details)


class WarmfrontError(Exception):
    """Base of every error that Warmfront raises."""


class InvalidRequest(WarmfrontError, ValueError):
    """A definition, input or setting is wrong. Nothing was started."""


class LimitExceeded(InvalidRequest):
    """Something is larger than a stated limit."""


class SessionClosed(InvalidRequest):
    """The session takes no more messages."""


class NotFound(WarmfrontError, LookupError):
    """No job, session or approval has this id."""


class StoreUnavailable(WarmfrontError):
    """Redis cannot be reached, or holds data that this version cannot read."""


class StoreFull(StoreUnavailable):
    """Redis is out of memory. What it holds is intact."""


class ArchiveUnavailable(StoreUnavailable):
    """The database that holds old history cannot be used. Live work goes on."""


class WaitTimeout(WarmfrontError, TimeoutError):
    """The wait ended. The job goes on."""


class JobFailed(WarmfrontError):
    """A job ended without success. `result` holds what it did finish."""

    def __init__(self, failure: Failure, result: Any = None) -> None:
        super().__init__(failure.message)
        self.failure = failure
        self.result: Result = result

    def __reduce__(self) -> tuple[Any, ...]:
        """So that it can be copied, or raised from a pool of processes."""
        return type(self), (self.failure, self.result)


class BudgetExceeded(JobFailed):
    """A cap would have been passed. `failure.details` says which, and when it frees."""


class JobCancelled(JobFailed):
    """The job was cancelled."""


class JobBlocked(JobFailed):
    """A hook stopped the message or the answer. `failure.details` says which."""


class DeadlineExceeded(JobFailed):
    """The job, or one of its steps, ran out of time."""


class ProviderError(JobFailed):
    """The provider refused the call, or kept failing."""


_ERRORS: dict[FailureKind, type[JobFailed]] = {
    "budget": BudgetExceeded,
    "cancelled": JobCancelled,
    "blocked": JobBlocked,
    "deadline": DeadlineExceeded,
    "timeout": DeadlineExceeded,
    "provider": ProviderError,
    "credentials": ProviderError,
}


def error_for(failure: Failure, result: Any = None) -> JobFailed:
    return _ERRORS.get(failure.kind, JobFailed)(failure, result)


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence to append to an error message, or nothing when no name is close."""
    close = difflib.get_close_matches(name, list(known), n=1)
    return f" Did you mean {close[0]!r}?" if close else ""
