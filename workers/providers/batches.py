"""What the batch machinery asks of a provider, in no provider's format."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Generator, Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple, Protocol

from warmfront.shared.catalogue.models import Model
from warmfront.workers.context.entries import Entry
from warmfront.workers.context.head import Head
from warmfront.workers.providers.base import Completion, ProviderFault, Request, TextKind

Json = dict[str, Any]


class BatchNotFound(Exception):
    """The provider answered 404: it has no such batch or, on creation, no batches at all."""


class BatchStatus(NamedTuple):
    has_ended: bool
    succeeded: int = 0
    """How many requests the provider says it has answered, and so billed."""
    error: ProviderFault | None = None
    """Why the batch failed as a whole."""


class BatchResult(NamedTuple):
    """With neither a reply nor a fault, the request was cancelled or expired, and is free."""

    custom_id: str
    reply: Json | None = None
    fault: ProviderFault | None = None


class Candidate(NamedTuple):
    """A batch that may be the one whose creation was cut off."""

    id: str
    is_certain: bool
    """Whether its label says so. If not, only the ids in its results can."""


class BatchApi(Protocol):
    """It never retries, and raises only `ProviderFault` and `BatchNotFound`."""

    max_requests: int
    max_bytes: int
    """Of the lines of one batch."""

    def line(self, custom_id: str, request: Request) -> bytes:
        """One request as `create` takes it. The id is 44 hexadecimal digits."""

    def create(self, label: str, model: Model, lines: Sequence[bytes]) -> str:
        """Returns the provider's id. A fault is `billed` if the batch may exist all the same."""

    def find(self, label: str, size: int, since: float) -> list[Candidate]:
        """After a creation that began at `since`, in epoch seconds, and gave no answer."""

    def status(self, id: str) -> BatchStatus: ...

    def results(self, id: str) -> Generator[BatchResult, None, None]:
        """Of a batch that has ended, in any order, and as they arrive."""

    def completion(self, reply: Json, head: Head, entries: Sequence[Entry]) -> Completion:
        """With the tier that it was billed at. Its tokens must not need the prompt."""

    def cancel(self, id: str) -> None: ...

    def delete(self, id: str) -> None:
        """With all that the provider keeps of its requests and results."""


def json_lines(chunks: Iterable[bytes]) -> Iterator[Json]:
    """Only a line feed ends a line. One that cannot be read is left out, and counts as missing."""
    rest = b""
    for chunk in chain(chunks, [b"\n"]):
        *lines, rest = (rest + chunk).split(b"\n")
        for line in lines:
            with contextlib.suppress(ValueError, RecursionError):
                yield json.loads(line)


class Unheard:
    """The listener for a reply that comes whole."""

    def opened(self, abort: object, headers: object) -> None: ...

    def began(self, prompt: object, surcharge: float = 0) -> None: ...

    def served(self, *, calls: int = 0, result_chars: int = 0) -> None: ...

    def text(self, delta: str, kind: TextKind = "text") -> None: ...

    def received(self, chars: int) -> None: ...
