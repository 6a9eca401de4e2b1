"""The routes of OpenAI's batches, and of the files that carry their requests and results."""

import email
import email.policy
import re
import secrets

import msgspec

from warmfront.simulator.core import Core
from warmfront.simulator.openai.api import OpenAIApi, require_key
from warmfront.simulator.request import Json
from warmfront.simulator.serving.batches import Batch, Batches, Result, Route
from warmfront.simulator.serving.errors import ApiError, Rejection, rejecting_malformed
from warmfront.simulator.serving.server import Exchange

ROUTE = re.compile(r"/v1/(?P<kind>batches|files)(?:/(?P<id>[^/]+)(?:/(?P<verb>content|cancel))?)?")
MAX_REQUESTS = 50_000
LIFETIME_SECONDS = 24 * 3600
_UNANSWERED = {"canceled": "batch_cancelled", "expired": "batch_expired"}


class OpenAIBatchApi(OpenAIApi):
    def __init__(self, core: Core, batches: Batches) -> None:
        super().__init__(core)
        self._batches = batches
        self.files: dict[str, bytes] = {}
        self._fields: dict[str, Json] = {}

    def route(self, exchange: Exchange) -> None:
        route, batches = ROUTE.fullmatch(exchange.path), self._batches
        assert route
        batches.require_served(exchange)
        require_key(exchange)
        if route["kind"] == "files":
            return self._file(exchange, route["id"]) if route["id"] else self._upload(exchange)
        if not route["id"]:
            answer = self._submit(exchange) if exchange.method == "POST" else self._list(exchange)
            return exchange.send(200, answer)
        batch = batches.get("openai", route["id"])
        if route["verb"] == "cancel":
            batches.cancel(batch)
        batches.hook("polled")
        return exchange.send(200, self._described(batch))

    def _upload(self, exchange: Exchange) -> None:
        header = f"content-type: {exchange.headers.get('content-type')}\r\n\r\n".encode()
        form = email.message_from_bytes(header + exchange.content, policy=email.policy.HTTP)
        for part in form.walk():
            if part.get_filename() and isinstance(data := part.get_payload(decode=True), bytes):
                return exchange.send(200, {"id": self._store(data), "object": "file"})
        raise Rejection("'file' is a required property.")

    def _store(self, data: bytes) -> str:
        self.files[name := f"file-{secrets.token_hex(12)}"] = data
        return name

    def _file(self, exchange: Exchange, name: str) -> None:
        if (data := self.files.get(name)) is None:
            raise ApiError(404, f"No such File object: {name}")
        if exchange.method == "DELETE":
            del self.files[name]
            return exchange.send(200, {"id": name, "object": "file", "deleted": True})
        self._batches.hook("collected")
        return exchange.send(200, data, {"content-type": "application/octet-stream"})

    def _submit(self, exchange: Exchange) -> Json:
        body = exchange.json()
        with rejecting_malformed():
            lines = msgspec.json.Decoder(Json).decode_lines(self.files[body["input_file_id"]])
            items = [(line["custom_id"], dict(line["body"])) for line in lines]
            kinds = {(line["url"], line["body"]["model"]) for line in lines}
            label = "".join(body.get("metadata", {}).values())
        if not 0 < len(dict(items)) == len(items) <= MAX_REQUESTS:
            raise Rejection(f"A batch holds 1 to {MAX_REQUESTS:,} requests, with distinct ids.")
        if [url for url, _ in kinds] != ["/v1/responses"]:
            raise Rejection("A batch has one model, and the simulator's only the Responses API.")
        # Kept first, since the hook may lose the answer to a batch that has been made.
        self._fields[label] = body
        route = Route("openai", OpenAIApi, "/v1/responses", exchange.headers, LIFETIME_SECONDS)
        return self._described(self._batches.create(route, "batch_", label, items))

    def _list(self, exchange: Exchange) -> Json:
        page, has_more = self._batches.page(
            "openai", exchange.query.get("after"), exchange.query.get("limit", "20")
        )
        return {"object": "list", "data": list(map(self._described, page)), "has_more": has_more}

    def _described(self, batch: Batch) -> Json:
        status = "cancelling" if batch.cancelled else "in_progress"
        fields = self._fields.setdefault(batch.id, dict(self._fields[batch.label]))
        if batch.has_ended:
            status = "expired" if batch.count("expired") else "completed"
            status = "cancelled" if batch.cancelled else status
            for name, succeeded in (("output_file_id", True), ("error_file_id", False)):
                lines = [_line(r) for r in batch.results if (r.outcome == "succeeded") == succeeded]
                if lines and name not in fields:
                    fields[name] = self._store(msgspec.json.Encoder().encode_lines(lines))
        counts = {"completed": batch.count("succeeded"), "failed": batch.count("errored")}
        return fields | {
            "id": batch.id,
            "object": "batch",
            "status": status,
            "created_at": int(batch.created),
            "request_counts": {"total": batch.size, **counts},
        }


def _line(result: Result) -> Json:
    if code := _UNANSWERED.get(result.outcome):
        error = {"code": code, "message": "This request was not executed."}
        return {"custom_id": result.custom_id, "response": None, "error": error}
    response = {"status_code": result.status, "body": result.body}
    return {"custom_id": result.custom_id, "response": response, "error": None}
