"""Due times, batches and the calls in them, as they are stored. Part of the stored format."""

from __future__ import annotations

from typing import Literal

from msgspec import Struct

BatchState = Literal["gathering", "sealed", "creating", "running", "cancelling", "collected"]
"""`creating` is the recorded intent: the provider may have the batch, and has not said so."""


class _Stored(Struct, frozen=True, omit_defaults=True):
    pass


class Due(_Stored, frozen=True):
    """When a job's result is needed, by the client's clock, and how long it was given."""

    at: float
    seconds: float


class Schedule(_Stored, frozen=True):
    """What a run of a pipeline has to leave time for."""

    width: int = 1
    """How many runs of its step go at once."""
    rounds: int = 1
    """The calls that each of them is expected to make."""
    later_calls: int = 0
    """Those that must follow the step, one after another."""
    other_calls: tuple[tuple[str, int], ...] = ()
    """By model, all that the job will ask of its rate limit besides these runs."""


class BatchSpec(_Stored, frozen=True):
    provider: str
    account: str
    model: str
    endpoint: str


class BatchCall(_Stored, frozen=True):
    """One request of a batch, with all that settling it needs."""

    run: str
    job: str
    step: str
    tokens: int
    usd: float
    """These two are what is reserved."""
    shared_tokens: int = 0
    """What it reads if it finds the cache. 0 if it does not look."""
    context: dict[str, float] = {}


class Attempts(_Stored, frozen=True):
    """A run's tries at one model call, in the cheaper tiers."""

    place: str
    """Which call of the run it is."""
    strikes: dict[str, int] = {}
    was_recalled: bool = False
    """Whether a batch has been cancelled for lack of time."""
    at: float = 0
    model: str = ""
    provider: str = ""
    """These three are of the latest try."""


class Returned(_Stored, frozen=True):
    """What a batch gave a call, which the ledger already has. With neither, it was not made."""

    reply: str | None = None
    """The provider's own JSON."""
    fault: tuple[str, str] | None = None
    """Its kind and its message."""
    is_late: bool = False


class BatchProgress(Struct, frozen=True):
    """One job's part of a batch that has not been collected."""

    id: str
    provider_id: str | None
    model: str
    state: BatchState
    calls: dict[str, int]
    """By step."""
    submitted_at: float | None
    live_at: float
    """When it is cancelled, and what has not finished is sent live."""

    @property
    def size(self) -> int:
        return sum(self.calls.values())
