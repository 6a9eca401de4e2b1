"""The routes of Gemini's Batch API, with inline requests."""

import re
from functools import partial

import msgspec

from warmfront.simulator.core import Core
from warmfront.simulator.gemini.api import GeminiApi
from warmfront.simulator.gemini.prompt import fields
from warmfront.simulator.request import Json
from warmfront.simulator.serving.batches import Batch, Batches, Result, Route, iso
from warmfront.simulator.serving.errors import ApiError, Rejection, rejecting_malformed
from warmfront.simulator.serving.server import Exchange

ROUTE = re.compile(
    r"/v1beta/(?:(?P<model>models/[^/:]+):batchGenerateContent"
    r"|batches|(?P<id>batches/[^/:]+)(?P<cancel>:cancel)?)"
)
MAX_BYTES = 20_000_000
MAX_RUNNING = 100
LIFETIME_SECONDS = 48 * 3600
_RPC_CODES = {400: 3, 403: 7, 404: 5, 429: 8, 503: 14}
_INTERNAL, _CANCELLED = 13, 1


class GeminiBatchApi(GeminiApi):
    def __init__(self, core: Core, batches: Batches) -> None:
        super().__init__(core, 0)
        self._batches = batches

    def route(self, exchange: Exchange) -> None:
        route, batches = ROUTE.fullmatch(exchange.path), self._batches
        assert route
        batches.require_served(exchange)
        if "x-goog-api-key" not in exchange.headers:
            raise ApiError(403, "Method doesn't allow unregistered callers. Please use an API key.")
        if route["model"]:
            return exchange.send(200, _operation(self._submit(exchange, route["model"])))
        if not route["id"]:
            return exchange.send(200, self._list(fields(exchange.query)))
        batch = batches.get("gemini", route["id"])
        if route["cancel"] or exchange.method == "DELETE":
            batch.is_deleted = exchange.method == "DELETE"
            batches.cancel(batch)
            return exchange.send(200, {})
        operation = _operation(batch)
        has_output = batches.gemini_keeps_results if batch.cancelled else not _has_expired(batch)
        if batch.has_ended and has_output:
            responses = {"inlinedResponses": list(map(_response, batch.results))}
            operation["metadata"]["output"] = {"inlinedResponses": responses}
        batches.hook("collected" if batch.has_ended else "polled")
        return exchange.send(200, operation)

    def _submit(self, exchange: Exchange, model: str) -> Batch:
        self.core.find_model(model)
        if int(exchange.headers.get("content-length", 0)) > MAX_BYTES:
            raise Rejection(f"Request payload size exceeds the limit: {MAX_BYTES} bytes.")
        if sum(not batch.has_ended for batch in self._batches.listed("gemini")) >= MAX_RUNNING:
            raise ApiError(429, "You have exceeded the limit of concurrent batch jobs.")
        with rejecting_malformed():
            batch = fields(exchange.json()["batch"])
            requests = fields(batch["inputConfig"])["requests"]["requests"]
            items = [(r.get("metadata", {}).get("key", ""), dict(r["request"])) for r in requests]
        if not items:
            raise Rejection("The batch has no requests.")
        path, open_api = f"/v1beta/{model}:generateContent", partial(GeminiApi, seed=0)
        route = Route("gemini", open_api, path, exchange.headers, LIFETIME_SECONDS)
        return self._batches.create(route, "batches/", batch.get("displayName", ""), items)

    def _list(self, query: Json) -> Json:
        batches = self._batches.listed("gemini")
        with rejecting_malformed():
            start = int(query.get("pageToken", 0))
            end = start + int(query.get("pageSize", 50))
        more = {"nextPageToken": str(end)} if end < len(batches) else {}
        return {"operations": list(map(_operation, batches[start:end])), **more}


def _has_expired(batch: Batch) -> bool:
    return batch.seconds > LIFETIME_SECONDS and not batch.cancelled


def _operation(batch: Batch) -> Json:
    ended = "CANCELLED" if batch.cancelled else "EXPIRED" if _has_expired(batch) else "SUCCEEDED"
    counts = {
        "requestCount": batch.size,
        "successfulRequestCount": batch.count("succeeded"),
        "failedRequestCount": batch.count("errored"),
    }
    metadata = {
        "name": batch.id,
        "displayName": batch.label,
        "state": f"BATCH_STATE_{ended if batch.has_ended else 'RUNNING'}",
        "createTime": iso(batch.created),
        # Protocol buffers send a 64-bit integer as text, and leave out zeros.
        "batchStats": {name: str(count) for name, count in counts.items() if count},
    }
    return {"name": batch.id, "metadata": metadata} | ({"done": True} if batch.has_ended else {})


def _response(result: Result) -> Json:
    key = {"metadata": {"key": result.custom_id}}
    if result.outcome == "succeeded":
        return {**key, "response": result.body}
    if result.outcome != "errored":
        return {**key, "error": {"code": _CANCELLED, "message": "The request was cancelled."}}
    error = msgspec.json.decode(result.body)["error"]
    code = _RPC_CODES.get(error["code"], _INTERNAL)
    return {**key, "error": {"code": code, "message": error["message"]}}
