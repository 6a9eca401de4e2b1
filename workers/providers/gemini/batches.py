"""Gemini's Batch API, with inline requests."""

from __future__ import annotations

from collections.abc import Generator, Sequence
from dataclasses import replace
from urllib.parse import urlencode

import msgspec
from google.genai import errors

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
    Unheard,
)
from warmfront.workers.providers.gemini.api import Gemini, status_fault
from warmfront.workers.providers.gemini.reply import Assembly
from warmfront.workers.providers.gemini.request import body_of

PAGE_SIZE = 100
_ENDED = ("SUCCEEDED", "FAILED", "CANCELLED", "EXPIRED")
_CANCELLED = 1
_STATUSES = {3: 400, 5: 404, 7: 403, 8: 429, 9: 400, 14: 503, 16: 401}
"""Of the RPC codes that a request in a batch fails with. Any other is a 500."""


class GeminiBatches:
    max_requests = 100_000
    max_bytes = 6_000_000
    """The limit is 20 MB, and the SDK's escaping can triple text that is not ASCII."""

    def __init__(self, gemini: Gemini) -> None:
        self._gemini = gemini

    def line(self, custom_id: str, request: Request) -> bytes:
        return msgspec.json.encode({"request": body_of(request), "metadata": {"key": custom_id}})

    def create(self, label: str, model: Model, lines: Sequence[bytes]) -> str:
        requests = {"requests": {"requests": list(map(msgspec.json.decode, lines))}}
        body = {"batch": {"displayName": label, "inputConfig": requests}}
        path = f"models/{model.api_name or model.name}:batchGenerateContent"
        return str(self._ask("post", path, body)["name"])

    def find(self, label: str, size: int, since: float) -> list[Candidate]:
        query: Json = {"pageSize": PAGE_SIZE}
        while True:
            page = self._ask("get", f"batches?{urlencode(query)}")
            for batch in page.get("operations") or ():
                if batch.get("metadata", {}).get("displayName") == label:
                    return [Candidate(batch["name"], is_certain=True)]
            if not page.get("nextPageToken"):
                return []
            query["pageToken"] = page["nextPageToken"]

    def status(self, id: str) -> BatchStatus:
        batch = self._ask("get", id)
        state, stats = batch["metadata"].get("state", ""), batch["metadata"].get("batchStats", {})
        error = _fault(batch.get("error") or {}) if state.endswith("FAILED") else None
        return BatchStatus(
            state.endswith(_ENDED), int(stats.get("successfulRequestCount", 0)), error
        )

    def results(self, id: str) -> Generator[BatchResult, None, None]:
        output = self._ask("get", id)["metadata"].get("output", {})
        for item in output.get("inlinedResponses", {}).get("inlinedResponses", ()):
            key, error = item.get("metadata", {}).get("key", ""), item.get("error")
            has_failed = error and error.get("code") != _CANCELLED
            yield BatchResult(key, item.get("response"), _fault(error) if has_failed else None)

    def completion(self, reply: Json, head: Head, entries: Sequence[Entry]) -> Completion:
        """Its `serviceTier` has no value for a batch."""
        assembly = Assembly(Unheard(), head.tools)
        assembly.add(reply)
        return replace(assembly.completion(), tier="batch")

    def cancel(self, id: str) -> None:
        self._ask("post", f"{id}:cancel")

    def delete(self, id: str) -> None:
        self._ask("delete", id)

    def _ask(self, method: str, path: str, body: Json | None = None) -> Json:
        try:
            return self._gemini.ask(method, path, body or {})
        except ProviderFault as fault:
            if isinstance(fault.__cause__, errors.APIError) and fault.__cause__.code == 404:
                raise BatchNotFound(str(fault)) from fault
            raise


def _fault(error: Json) -> ProviderFault:
    return status_fault(errors.APIError(_STATUSES.get(error.get("code", 0), 500), {"error": error}))
