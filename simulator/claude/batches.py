"""The routes of Message Batches."""

import re
from typing import get_args

import msgspec

from warmfront.simulator.claude.api import ClaudeApi
from warmfront.simulator.core import Core
from warmfront.simulator.request import Json
from warmfront.simulator.serving.batches import Batch, Batches, Outcome, Result, Route, iso
from warmfront.simulator.serving.errors import ApiError, Rejection, rejecting_malformed
from warmfront.simulator.serving.server import Exchange

ROUTE = re.compile(r"/v1/messages/batches(?:/(?P<id>[^/]+)(?:/(?P<verb>results|cancel))?)?")
MAX_REQUESTS = 100_000
LIFETIME_SECONDS = 24 * 3600
_CUSTOM_ID = re.compile(r"[a-zA-Z0-9_-]{1,64}")


class ClaudeBatchApi(ClaudeApi):
    def __init__(self, core: Core, batches: Batches) -> None:
        super().__init__(core)
        self._batches = batches

    def route(self, exchange: Exchange) -> None:
        route, batches = ROUTE.fullmatch(exchange.path), self._batches
        assert route
        batches.require_served(exchange)
        if not exchange.headers.keys() & {"x-api-key", "authorization"}:
            raise ApiError(401, "x-api-key header is required")
        if not route["id"]:
            answer = self._submit(exchange) if exchange.method == "POST" else self._list(exchange)
            return exchange.send(200, answer)
        batch = batches.get("anthropic", route["id"])
        if (route["verb"] == "results" or exchange.method == "DELETE") and not batch.has_ended:
            raise Rejection(f"Batch {batch.id} has not ended.")
        if exchange.method == "DELETE":
            batch.is_deleted = True
            return exchange.send(200, {"id": batch.id, "type": "message_batch_deleted"})
        if route["verb"] == "results":
            batches.hook("collected")
            lines = msgspec.json.Encoder().encode_lines(map(_line, batch.results))
            return exchange.send(200, lines, {"content-type": "application/binary"})
        if route["verb"] == "cancel":
            batches.cancel(batch)
        batches.hook("polled")
        return exchange.send(200, _described(batch, exchange))

    def _submit(self, exchange: Exchange) -> Json:
        with rejecting_malformed():
            items = [(r["custom_id"], dict(r["params"])) for r in exchange.json()["requests"]]
            names = {name for name, _ in items if _CUSTOM_ID.fullmatch(name)}
        if not 0 < len(items) <= MAX_REQUESTS:
            raise Rejection(f"requests: a batch holds 1 to {MAX_REQUESTS:,}.")
        if len(names) < len(items):
            raise Rejection(f"custom_id: each must be unique, and match {_CUSTOM_ID.pattern}.")
        route = Route("anthropic", ClaudeApi, "/v1/messages", exchange.headers, LIFETIME_SECONDS)
        return _described(self._batches.create(route, "msgbatch_", "", items), exchange)

    def _list(self, exchange: Exchange) -> Json:
        after, limit = exchange.query.get("after_id"), exchange.query.get("limit", "20")
        page, has_more = self._batches.page("anthropic", after, limit)
        return {
            "data": [_described(batch, exchange) for batch in page],
            "has_more": has_more,
            "first_id": page[0].id if page else None,
            "last_id": page[-1].id if page else None,
        }


def _described(batch: Batch, exchange: Exchange) -> Json:
    """The counts move only at the end."""
    ended, running = batch.has_ended, "canceling" if batch.cancelled else "in_progress"
    counts = {outcome: batch.count(outcome) if ended else 0 for outcome in get_args(Outcome)}
    results_url = f"http://{exchange.headers.get('host')}/v1/messages/batches/{batch.id}/results"
    return {
        "id": batch.id,
        "type": "message_batch",
        "processing_status": "ended" if ended else running,
        "request_counts": {"processing": 0 if ended else batch.size, **counts},
        "created_at": iso(batch.created),
        "expires_at": iso(batch.created + LIFETIME_SECONDS),
        "ended_at": iso(batch.ends if ended else None),
        "cancel_initiated_at": iso(batch.cancelled),
        "archived_at": None,
        "results_url": results_url if ended else None,
    }


def _line(result: Result) -> Json:
    found: Json = {"type": result.outcome}
    if result.outcome == "succeeded":
        found["message"] = msgspec.json.decode(result.body)
        found["message"]["usage"]["service_tier"] = "batch"
    elif result.outcome == "errored":
        found["error"] = result.body
    return {"custom_id": result.custom_id, "result": found}
