"""The routes of the Messages API, on Anthropic's own platform, Vertex and Bedrock."""

import re
from dataclasses import replace

import msgspec

from warmfront.simulator import tokens
from warmfront.simulator.claude import validate, wire
from warmfront.simulator.claude.cache import PromptCache
from warmfront.simulator.claude.diagnostics import Diagnostics
from warmfront.simulator.claude.prompt import Prompt
from warmfront.simulator.claude.server_tools import ServerLoop
from warmfront.simulator.core import Call, Core
from warmfront.simulator.models import Model, regional_multiplier
from warmfront.simulator.request import Json
from warmfront.simulator.script import Fault, Reply
from warmfront.simulator.serving.api import Api
from warmfront.simulator.serving.errors import ApiError, Rejection, rejecting_malformed
from warmfront.simulator.serving.server import Exchange

_VERTEX = r"(/v1)?/projects/[^/]+/locations/[^/]+/publishers/anthropic/models/"
_ROUTES = [
    ("anthropic", re.compile(r"/v1/messages(?P<count>/count_tokens)?")),
    ("vertex", re.compile(_VERTEX + r"(?P<count>count-tokens):rawPredict")),
    ("vertex", re.compile(_VERTEX + r"(?P<model>.+):(rawPredict|(?P<stream>streamRawPredict))")),
    ("bedrock", re.compile(r"/anthropic/v1/messages(?P<count>/count_tokens)?")),
    (
        "bedrock-legacy",
        re.compile(r"/model/(?P<model>.+)/invoke(?P<stream>-with-response-stream)?"),
    ),
]
_US_ONLY_MULTIPLIER = 1.1


def _match(exchange: Exchange) -> tuple[str, dict[str, str]]:
    for platform, pattern in _ROUTES:
        if exchange.method == "POST" and (match := pattern.fullmatch(exchange.path)):
            return platform, match.groupdict()
    raise ApiError(404, f"The simulator does not serve {exchange.method} {exchange.path}")


class ClaudeApi(Api):
    def __init__(self, core: Core) -> None:
        super().__init__(core)
        self.cache = PromptCache(core)
        self.server_loop = ServerLoop()
        self._diagnostics = Diagnostics()

    def error_body(self, error: ApiError) -> Json:
        return wire.error_body(error)

    def fault_error(self, fault: Fault, window: int) -> ApiError:
        return wire.fault_error(fault, window)

    def route(self, exchange: Exchange) -> None:
        platform, route = _match(exchange)
        headers = exchange.headers
        if platform == "anthropic" and not headers.get("x-api-key", headers.get("authorization")):
            raise ApiError(401, "x-api-key header is required")
        body = exchange.json()
        streaming = bool(route.get("stream") or body.get("stream"))
        with rejecting_malformed():
            name = route.get("model") or body["model"]
            model = self.core.find_model(name)
            validate.check_fields(body, headers.get("anthropic-version", ""), platform)
            validate.check_platform(body, name, platform, exchange.path)
            betas = [headers.get("anthropic-beta", ""), *body.get("anthropic_beta", ())]
            validate.check_settings(body, model, ",".join(betas))
            if not route.get("count"):
                validate.check_max_tokens(body, model, streaming)
            previous_id = str((body.get("diagnostics") or {}).get("previous_message_id") or "")
            prompt = Prompt(body, name, model, platform, self.core.thinking_change_loses_all)
        if route.get("count"):
            exchange.send(200, {"input_tokens": prompt.tokens})
        elif prompt.tokens > model.window:
            raise Rejection(wire.too_long(prompt.tokens, model.window))
        else:
            self._create(exchange, body, prompt, model, platform, streaming, previous_id)

    def _create(
        self,
        exchange: Exchange,
        body: Json,
        prompt: Prompt,
        model: Model,
        platform: str,
        streaming: bool,
        previous_id: str,
    ) -> None:
        lookup = self.cache.look_up(prompt, model.min_cache_tokens, self.core.clock())
        request = prompt.request(exchange.headers)
        # With a schema, a ping cannot ask for no output at all.
        is_ping = body["max_tokens"] <= bool((body.get("output_config") or {}).get("format"))
        whole, fault = self.think(exchange, None if is_ping else request, streaming, model.window)
        whole = whole.stopped_at(body.get("stop_sequences") or ())
        run = self.server_loop.run(whole, prompt.tools, prompt.waiting_calls, prompt.tokens)
        container = self.server_loop.container(body.get("container"), run)
        if run.paused:
            whole = replace(whole, text="", tool_calls=(), stop_reason="pause_turn")

        limit = min(body["max_tokens"], model.window - prompt.tokens)
        reason = "max_tokens" if limit == body["max_tokens"] else "model_context_window_exceeded"
        reply = Reply(stop_reason="max_tokens") if is_ping else whole.cut(limit, reason)
        call = Call(
            "ping" if is_ping else "reply",
            "anthropic",
            prompt.name,
            lookup.at,
            request,
            uncached=prompt.tokens
            - lookup.read
            - lookup.write_5m
            - lookup.write_1h
            + run.input_tokens,
            cache_read=lookup.read,
            cache_write_5m=lookup.write_5m,
            cache_write_1h=lookup.write_1h,
            output=limit if is_ping else min(whole.tokens, limit),
            fees=run.fees(prompt.tools),
        )
        settings = body.get("thinking") or {}
        thinking = None if is_ping else _thinking_block(reply, prompt, model, settings)
        message = wire.message(call, reply, thinking, self.core.report_cache_usage, run)
        if container:
            message["container"] = container
        if previous_id:
            message["diagnostics"] = self._diagnostics.compare(previous_id, prompt, lookup.read)
        if prompt.prefixes:
            self._diagnostics.remember(message["id"], prompt)
        if settings.get("block_binding"):
            message["input_transformations"] = prompt.chain.transformations

        self.cache.commit(lookup)
        us_only = 1.0
        if body.get("inference_geo", self.core.inference_geo) == "us":
            us_only, message["usage"]["inference_geo"] = _US_ONLY_MULTIPLIER, "us"
        self.core.bill(call, model, us_only * regional_multiplier(exchange.path))
        response = (
            wire.stream(message, platform, run.input_tokens)
            if streaming
            else msgspec.json.encode(message)
        )
        self.deliver(exchange, response, call, reply, fault)


def _thinking_block(reply: Reply, prompt: Prompt, model: Model, settings: Json) -> Json | None:
    if settings.get("type") == "disabled":
        return None
    if not (model.binds_thinking or settings or reply.thinking):
        return None
    text = "" if settings.get("display") == "omitted" else reply.thinking
    signature = prompt.sign(text, tokens.count(reply.thinking))
    return {"type": "thinking", "thinking": text, "signature": signature}
