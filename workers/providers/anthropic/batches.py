"""Message Batches."""

from __future__ import annotations

import json
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, cast

import anthropic
import httpx2
import msgspec
from anthropic.types.messages import MessageBatch

from warmfront.shared.catalogue.models import Model
from warmfront.workers.context.entries import Entry
from warmfront.workers.context.head import Head
from warmfront.workers.providers.anthropic.api import Claude, typed_fault
from warmfront.workers.providers.anthropic.reply import Assembly
from warmfront.workers.providers.anthropic.request import body_of
from warmfront.workers.providers.base import Completion, Request
from warmfront.workers.providers.batches import (
    BatchNotFound,
    BatchResult,
    BatchStatus,
    Candidate,
    Json,
    Unheard,
    json_lines,
)

PATH = "/v1/messages/batches"
SKEW_SECONDS = 300
"""How far the provider's clock may be from ours."""
UPLOAD_SECONDS = 900


class ClaudeBatches:
    max_requests = 100_000
    max_bytes = 12_000_000
    """Anthropic takes 256 MB, but a worker holds a batch in memory while it sends it."""

    def __init__(self, claude: Claude) -> None:
        self._claude = claude
        self._client = cast(anthropic.Anthropic, claude.client)

    def line(self, custom_id: str, request: Request) -> bytes:
        return msgspec.json.encode({"custom_id": custom_id, "params": body_of(request)})

    def create(self, label: str, model: Model, lines: Sequence[bytes]) -> str:
        content = msgspec.json.encode({"requests": list(map(msgspec.Raw, lines))})
        with self._faults():
            return self._client.post(PATH, content=content, cast_to=MessageBatch).id

    def find(self, label: str, size: int, since: float) -> list[Candidate]:
        """A batch has no label, so only its time and its size narrow the search."""
        found = []
        with self._faults():
            for batch in self._client.messages.batches.list(limit=100):
                after, counts = batch.created_at.timestamp() - since, batch.request_counts
                if after < -SKEW_SECONDS:
                    break
                ended = counts.succeeded + counts.errored + counts.canceled + counts.expired
                if after <= UPLOAD_SECONDS + SKEW_SECONDS and counts.processing + ended == size:
                    found.append(Candidate(batch.id, is_certain=False))
        return found

    def status(self, id: str) -> BatchStatus:
        with self._faults():
            batch = self._client.messages.batches.retrieve(id)
        return BatchStatus(batch.processing_status == "ended", batch.request_counts.succeeded)

    def results(self, id: str) -> Generator[BatchResult, None, None]:
        # Not from the batch's `results_url`, which would lead past a gateway.
        with self._faults():
            response = self._client.get(
                f"{PATH}/{id}/results", cast_to=httpx2.Response, stream=True
            )
            try:
                yield from map(_result, json_lines(response.iter_bytes()))
            finally:
                response.close()

    def completion(self, reply: Json, head: Head, entries: Sequence[Entry]) -> Completion:
        assembly = Assembly(Unheard(), entries)
        assembly.add({"type": "message_start", "message": reply})
        for index, block in enumerate(reply["content"]):
            assembly.add({"type": "content_block_start", "index": index, "content_block": block})
        assembly.add({"type": "message_stop"})
        is_discounted = reply["usage"].get("service_tier") in ("batch", None)
        return replace(assembly.completion(), tier="batch" if is_discounted else "standard")

    def cancel(self, id: str) -> None:
        with self._faults():
            self._client.messages.batches.cancel(id)

    def delete(self, id: str) -> None:
        with self._faults():
            self._client.messages.batches.delete(id)

    @contextmanager
    def _faults(self) -> Iterator[None]:
        with self._claude.faults():
            try:
                yield
            except anthropic.APIStatusError as error:
                if error.status_code in (404, 405, 501):
                    raise BatchNotFound(f"Anthropic answered {error.status_code}.") from error
                raise


def _result(line: Json) -> BatchResult:
    result: Any = line["result"]
    if result["type"] == "errored":
        fault = typed_fault("In a batch", json.dumps(result["error"]), billed=False)
        return BatchResult(line["custom_id"], fault=fault)
    return BatchResult(line["custom_id"], result.get("message"))
