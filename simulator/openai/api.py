"""The routes of the Responses API and of Chat Completions."""

import re

import msgspec

from warmfront.simulator.core import Call, Core
from warmfront.simulator.models import Model, Tier
from warmfront.simulator.openai import chat, items, responses
from warmfront.simulator.openai.cache import Lookup, PromptCache
from warmfront.simulator.openai.prompt import Prompt
from warmfront.simulator.request import Json
from warmfront.simulator.script import Fault, Reply
from warmfront.simulator.serving.api import FILTERED, Api
from warmfront.simulator.serving.errors import ApiError, Rejection, rejecting_malformed
from warmfront.simulator.serving.server import Exchange

ROUTE = re.compile(r"/v1/(responses|chat/completions)(/.*)?")
TOO_LONG = "Your input exceeds the context window of this model."
_FAULTS = {
    "bad_key": (401, "Incorrect API key provided.", "invalid_api_key"),
    "spend_limit": (429, "You exceeded your current quota.", "insufficient_quota"),
    "daily_quota": (429, "You exceeded your current quota.", "insufficient_quota"),
    "content_filter": (400, FILTERED.message, "invalid_prompt"),
    "prompt_too_long": (400, TOO_LONG, "context_length_exceeded"),
    "bad_attachment": (400, "The data does not represent a valid image.", "invalid_image"),
    "server_error": (500, "The server had an error.", "server_error"),
}


_SHED = ApiError(429, "Resource unavailable.", details="resource_unavailable")


def require_key(exchange: Exchange) -> None:
    if not exchange.headers.get("authorization", "").startswith("Bearer "):
        raise ApiError(401, "Missing bearer authentication in header.")


class OpenAIApi(Api):
    def __init__(self, core: Core) -> None:
        super().__init__(core)
        self.cache = PromptCache()

    def error_body(self, error: ApiError) -> Json:
        kind = "server_error" if error.status >= 500 else "invalid_request_error"
        return {"error": {"message": error.message, "type": kind, "code": error.details}}

    def fault_error(self, fault: Fault, window: int) -> ApiError:
        if fault.kind == "rate_limit":
            wait = {"retry-after-ms": f"{fault.seconds * 1000:.0f}"}
            return ApiError(429, "Rate limit reached.", headers=wait, details="rate_limit_exceeded")
        overload = (503, "Our servers are currently overloaded.", "server_is_overloaded")
        status, message, code = _FAULTS.get(fault.kind, overload)
        return ApiError(status, message, details=code)

    def route(self, exchange: Exchange) -> None:
        route = exchange.method, exchange.path
        if route == ("POST", "/v1/chat/completions"):
            return self._chat(exchange)
        require_key(exchange)
        if route == ("POST", "/v1/responses"):
            return self._respond(exchange)
        if route != ("POST", "/v1/responses/input_tokens"):
            raise ApiError(404, f"The simulator does not serve {exchange.method} {exchange.path}")
        body = exchange.json()
        with rejecting_malformed():
            prompt = items.read(body, self.core.find_model(body["model"]), items.COUNTED_FIELDS)
        exchange.send(200, {"object": "response.input_tokens", "input_tokens": prompt.tokens})

    def _respond(self, exchange: Exchange) -> None:
        body = exchange.json()
        with rejecting_malformed():
            model = self.core.find_model(body["model"])
            prompt = items.read(body, model)
        is_ping = bool((body.get("prompt_cache_options") or {}).get("prewarm"))
        limit = body.get("max_output_tokens", model.max_output)
        tier: Tier = "standard"
        if body.get("service_tier") == "flex":
            if not model.has_flex:
                raise Rejection("Flex is not available for this model.")
            tier = self.core.admit_flex(_SHED)
        call, reply, fault = self._answer(exchange, prompt, model, 0 if is_ping else limit, tier)
        reasons = (body.get("reasoning") or {}).get("effort") != "none"
        reports = self.core.report_cache_usage
        whole = responses.response(call, reply, reasons=reasons, reports_cache=reports)
        sent = responses.stream(whole) if body.get("stream") else msgspec.json.encode(whole)
        self.deliver(exchange, sent, call, reply, fault)

    def _chat(self, exchange: Exchange) -> None:
        body = exchange.json()
        with rejecting_malformed():
            model = self.core.find_model(body["model"])
            prompt = chat.read(body, model)
            limit = body.get("max_tokens") or model.window - prompt.tokens
            with_usage = bool((body.get("stream_options") or {}).get("include_usage"))
            if prompt.tokens + limit > model.window:
                raise Rejection(f"This model's maximum context length is {model.window} tokens.")
        call, reply, fault = self._answer(exchange, prompt, model, limit)
        whole = chat.completion(call, reply, reports_cache=self.core.report_cache_usage)
        streams = body.get("stream")
        sent = chat.stream(whole, with_usage=with_usage) if streams else msgspec.json.encode(whole)
        self.deliver(exchange, sent, call, reply, fault)

    def _answer(
        self, exchange: Exchange, prompt: Prompt, model: Model, limit: int, tier: Tier = "standard"
    ) -> tuple[Call, Reply, Fault | None]:
        """A limit of 0 makes it a ping."""
        if prompt.tokens > model.window:
            raise Rejection(TOO_LONG)
        lookup, request = self._look_up(prompt, model), prompt.request(exchange.headers)
        streams = bool(prompt.body.get("stream"))
        whole, fault = self.think(exchange, request if limit else None, streams, model.window)
        stops = prompt.body.get("stop") or ()
        whole = whole.stopped_at([stops] if isinstance(stops, str) else stops)
        call = Call(
            "reply" if limit else "ping",
            prompt.provider,
            prompt.name,
            lookup.at,
            request,
            uncached=prompt.tokens - lookup.read - lookup.write_short - lookup.write_long,
            cache_read=lookup.read,
            cache_write_5m=lookup.write_short,
            cache_write_1h=lookup.write_long,
            output=min(whole.tokens, limit),
            tier=tier,
        )
        self.cache.commit(lookup)
        self.core.bill(call, model)
        return call, whole.cut(limit), fault

    def _look_up(self, prompt: Prompt, model: Model) -> Lookup:
        found = prompt.blocks, model.min_cache_tokens, self.core.clock()
        if model.breakpoints and prompt.provider == "openai":
            return self.cache.at_breakpoints(*found)
        return self.cache.anywhere(*found, self.core.implicit_ttl_seconds)
