"""OpenAI's batches, whose requests and results travel as files."""

from __future__ import annotations

import json
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace

import httpx2
import msgspec
import openai

from warmfront.shared.catalogue.models import Model
from warmfront.workers.context.entries import Entry
from warmfront.workers.context.head import Head
from warmfront.workers.providers.base import Completion, ProviderFault, Request
from warmfront.workers.providers.batches import (
    BatchNotFound,
    BatchResult,
    BatchStatus,
    Candidate,
    Json,
    json_lines,
)
from warmfront.workers.providers.openai.api import faults
from warmfront.workers.providers.openai.faults import status_fault, stream_fault
from warmfront.workers.providers.openai.reply import WHO, completion_of
from warmfront.workers.providers.openai.request import body_of

SKEW_SECONDS = 3_600
"""How far OpenAI's clock may be from ours."""
INPUT_SECONDS = 3 * 86_400
"""After which OpenAI deletes an upload that a crash has left behind."""
_ENDED = ("completed", "failed", "expired", "cancelled")


class OpenAIBatches:
    max_requests = 50_000
    max_bytes = 12_000_000
    """OpenAI takes 200 MB, but a worker holds a batch in memory while it sends it."""

    def __init__(self, client: openai.OpenAI) -> None:
        self._client = client

    def line(self, custom_id: str, request: Request) -> bytes:
        body = body_of(request)
        del body["service_tier"]
        route = {"method": "POST", "url": "/v1/responses"}
        return msgspec.json.encode({"custom_id": custom_id, **route, "body": body})

    def create(self, label: str, model: Model, lines: Sequence[bytes]) -> str:
        try:
            with _faults():
                upload = self._client.files.create(
                    file=(f"{label}.jsonl", b"\n".join(lines)),
                    purpose="batch",
                    expires_after={"anchor": "created_at", "seconds": INPUT_SECONDS},
                )
        except ProviderFault as fault:
            fault.billed = False  # There can be no batch yet.
            raise
        try:
            with _faults():
                return self._client.batches.create(
                    input_file_id=upload.id,
                    endpoint="/v1/responses",
                    completion_window="24h",
                    metadata={"warmfront": label},
                ).id
        except ProviderFault as fault:
            fault.billed |= fault.kind == "transient"
            raise

    def find(self, label: str, size: int, since: float) -> list[Candidate]:
        with _faults():
            for batch in self._client.batches.list(limit=100):
                if (batch.metadata or {}).get("warmfront") == label:
                    return [Candidate(batch.id, is_certain=True)]
                if batch.created_at < since - SKEW_SECONDS:
                    break
        return []

    def status(self, id: str) -> BatchStatus:
        with _faults():
            batch = self._client.batches.retrieve(id)
        fault, counts = None, batch.request_counts
        if batch.status == "failed":
            errors = (batch.errors.data if batch.errors else None) or []
            fault = stream_fault("A batch", errors[0].to_dict() if errors else {}, billed=False)
        return BatchStatus(batch.status in _ENDED, counts.completed if counts else 0, fault)

    def results(self, id: str) -> Generator[BatchResult, None, None]:
        with _faults():
            batch = self._client.batches.retrieve(id)
            for file in filter(None, (batch.output_file_id, batch.error_file_id)):
                content = self._client.get(
                    f"/files/{file}/content",
                    cast_to=httpx2.Response,
                    options={"security": {"bearer_auth": True}},
                    stream=True,
                )
                with closing(content):
                    yield from map(_result, json_lines(content.iter_bytes()))

    def completion(self, reply: Json, head: Head, entries: Sequence[Entry]) -> Completion:
        return replace(completion_of(reply, writes_long=False), tier="batch")

    def cancel(self, id: str) -> None:
        with _faults():
            self._client.batches.cancel(id)

    def delete(self, id: str) -> None:
        """The batch's own record, which holds only counts, cannot be deleted."""
        with _faults():
            batch = self._client.batches.retrieve(id)
            for file in (batch.input_file_id, batch.output_file_id, batch.error_file_id):
                if file:
                    with suppress(openai.NotFoundError):
                        self._client.files.delete(file)


@contextmanager
def _faults() -> Iterator[None]:
    with faults():
        try:
            yield
        except openai.NotFoundError as error:
            raise BatchNotFound(f"{WHO} answered 404.") from error


def _result(line: Json) -> BatchResult:
    name, response, error = line["custom_id"], line.get("response"), line.get("error") or {}
    if not response:
        is_unsent = error.get("code") in ("batch_expired", "batch_cancelled")
        return BatchResult(
            name, None, None if is_unsent else stream_fault(WHO, error, billed=False)
        )
    status, body = response["status_code"], response["body"]
    if status != 200:
        return BatchResult(name, fault=status_fault(WHO, status, json.dumps(body), {}))
    if body.get("error"):
        return BatchResult(name, fault=stream_fault(WHO, body["error"], billed=False))
    return BatchResult(name, body)
