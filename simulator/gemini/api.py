"""The routes of the Gemini API, and the same under Vertex's paths."""

import re
from dataclasses import replace

import msgspec

from warmfront.simulator.core import Call, Core
from warmfront.simulator.gemini import server_tools, wire
from warmfront.simulator.gemini.explicit import CachedContent, ExplicitCaches
from warmfront.simulator.gemini.implicit import ImplicitCache, page_keys
from warmfront.simulator.gemini.prompt import Prompt, fields
from warmfront.simulator.models import base_name, regional_multiplier
from warmfront.simulator.request import Json
from warmfront.simulator.script import Fault
from warmfront.simulator.serving.api import Api
from warmfront.simulator.serving.errors import ApiError, Rejection, rejecting_malformed
from warmfront.simulator.serving.server import Exchange

ROUTE = re.compile(
    r"/(?P<version>v1|v1alpha|v1beta1?)/(?P<project>projects/[^/]+/locations/[^/]+/)?"
    r"(?:cachedContents(?P<cache>/[^/]+)?"
    r"|(?P<publisher>publishers/google/)?models/(?P<model>[^/:]+)"
    r":(?:generateContent|(?P<stream>streamGenerateContent)|(?P<count>countTokens)))"
)
_TAKES_XHIGH = re.compile("neon|hydrogen|helium")


class GeminiApi(Api):
    def __init__(self, core: Core, seed: int) -> None:
        super().__init__(core)
        self.implicit = ImplicitCache(core, seed)
        self.explicit = ExplicitCaches(core)

    def error_body(self, error: ApiError) -> Json:
        return wire.error_body(error)

    def fault_error(self, fault: Fault, window: int) -> ApiError:
        return wire.fault_error(fault, window)

    def route(self, exchange: Exchange) -> None:
        route = ROUTE.fullmatch(exchange.path)
        if route is None or (route["model"] and exchange.method != "POST"):
            raise ApiError(404, f"The simulator does not serve {exchange.method} {exchange.path}")
        headers = exchange.headers
        if not (headers.keys() & {"x-goog-api-key", "authorization"} or "key" in exchange.query):
            raise ApiError(403, "Method doesn't allow unregistered callers. Please use an API key.")
        stable = route["version"] == "v1" and not (route["project"] or route["publisher"])
        if stable and (not route["model"] or "preview" in route["model"]):
            raise ApiError(404, f"{exchange.path} is not found for API version v1. Use v1beta.")
        if route["model"] and not route["count"]:
            self._generate(exchange, route["model"], bool(route["stream"]), stable)
            return
        with rejecting_malformed():
            if route["count"]:
                result = self._count(fields(exchange.json()), route["model"], route["publisher"])
            else:
                collection = f"{route['project'] or ''}cachedContents"
                result = self._manage_caches(exchange, collection, route["cache"])
        exchange.send(200, result)

    def _count(self, body: Json, name: str, on_vertex: str | None) -> Json:
        known = {"contents", "generateContentRequest"}
        known = {"contents", "systemInstruction", "tools"} if on_vertex else known
        for unknown in body.keys() - known:
            raise Rejection(f'Invalid JSON payload received. Unknown name "{unknown}".')
        source = fields(body.get("generateContentRequest", body))
        return {"totalTokens": Prompt(source, self.core.find_model(name), complete=False).tokens}

    def _manage_caches(self, exchange: Exchange, collection: str, suffix: str | None) -> Json:
        caches = self.explicit
        name = collection + (suffix or "")
        match exchange.method, bool(suffix):
            case "POST", False:
                body, rate = fields(exchange.json()), regional_multiplier(exchange.path)
                created = caches.create(name, body, exchange.headers, rate)
                exchange.pause(self.core.prefill_seconds)
                return created.metadata()
            case "GET", False:
                return caches.page(name, fields(exchange.query))
            case "GET", True:
                return caches.get(name).metadata()
            case "PATCH", True:
                return caches.update(name, fields(exchange.json())).metadata()
            case "DELETE", True:
                caches.delete(name)
                return {}
        raise ApiError(404, f"The simulator does not serve {exchange.method} {exchange.path}")

    def _cache_for(self, source: Json, name: str, stable: bool) -> CachedContent | None:
        if "cachedContent" not in source:
            return None
        if stable:
            raise Rejection('Unknown name "cachedContent" in API version v1. Use v1beta.')
        if any(source.get(field) for field in ("systemInstruction", "tools", "toolConfig")):
            raise Rejection(
                "CachedContent can not be used with GenerateContent request setting "
                "system_instruction, tools or tool_config."
            )
        cache = self.explicit.get(source["cachedContent"])
        if base_name(cache.model) != base_name(name):
            raise Rejection(
                f"Model used by GenerateContent request ({name}) and CachedContent "
                f"({cache.model}) has to be the same."
            )
        return cache

    def _generate(self, exchange: Exchange, name: str, streaming: bool, stable: bool) -> None:
        now = self.core.clock()
        body = exchange.json()
        model = self.core.find_model(name)
        with rejecting_malformed():
            source = fields(body)
            if not source.get("contents"):
                raise Rejection("contents is not specified.")
            config = fields(source.get("generationConfig"))
            thinking = fields(config.get("thinkingConfig"))
            if thinking.keys() >= {"thinkingBudget", "thinkingLevel"}:
                raise Rejection("You can only set one of thinking budget and thinking level.")
            if thinking.get("thinkingLevel") == "XHIGH" and not _TAKES_XHIGH.search(name):
                raise Rejection("Thinking level XHIGH is not supported for this model.")
            wants_flex = source.get("serviceTier") == "flex"
            show_thoughts = bool(thinking.get("includeThoughts"))
            limit = min(int(config.get("maxOutputTokens", model.max_output)), model.max_output)
            if limit < 1:
                raise Rejection("max_output_tokens must be positive.")
            if cache := self._cache_for(source, name, stable):
                contents = [*cache.source.get("contents", ()), *source["contents"]]
                source = cache.source | {"contents": contents}
            prompt = Prompt(source, model, complete=True)
            tool_config = fields(source.get("toolConfig"))
            _check_generation(config, tool_config, source)
            tools, on_vertex = map(fields, source.get("tools", ())), "/publishers/" in exchange.path
            server = server_tools.ServerTools(list(tools), tool_config, on_vertex)
        if prompt.tokens > model.window:
            raise Rejection(wire.too_long(prompt.tokens, model.window))
        shed = wire.fault_error(Fault.overloaded(), model.window)
        tier = self.core.admit_flex(shed) if wants_flex else "standard"
        # What follows an explicit cache is not cached implicitly.
        keys = [] if cache else page_keys(name, prompt)
        found = self.implicit.look_up(keys, model.min_cache_tokens, now)
        read = cache.tokens if cache else found

        request = prompt.request(name, body, exchange.headers)
        whole, fault = self.think(exchange, request, streaming, model.window)
        whole = whole.stopped_at(config.get("stopSequences") or ())
        reply, server_parts = whole.cut(limit), server.parts(whole)
        # Gemini sends a function call whole or not at all.
        pairs = zip(reply.tool_calls, whole.tool_calls, strict=False)
        reply = replace(reply, tool_calls=[sent for sent, meant in pairs if sent is meant])
        call = Call(
            "reply",
            "gemini",
            name,
            now,
            request,
            uncached=prompt.tokens - read + server_tools.billed_input(reply),
            cache_read=read,
            output=min(whole.tokens, limit),
            tier=tier,
            fees=len(server_tools.queries(reply)) * server_tools.SEARCH_USD,
        )
        response = wire.response(call, reply, show_thoughts, self.core.report_cache_usage)
        server_tools.add_to(response, server_parts, reply)
        self.implicit.commit(keys, now)
        self.core.bill(call, model, regional_multiplier(exchange.path))
        encoded = wire.stream(response) if streaming else msgspec.json.encode(response)
        self.deliver(exchange, encoded, call, reply, fault)


def _check_generation(config: Json, tool_config: Json, source: Json) -> None:
    is_json = config.get("responseMimeType") == "application/json"
    calling = fields(tool_config.get("functionCallingConfig"))
    if "responseJsonSchema" in config and not is_json:
        raise Rejection("response_json_schema needs the response mime type application/json.")
    if is_json and calling.get("mode") == "ANY":
        raise Rejection(
            "Forced function calling (ANY mode) with a response mime type: 'application/json' "
            "is unsupported"
        )
    if calling and not any("functionDeclarations" in fields(t) for t in source.get("tools", ())):
        raise Rejection("Function calling config is set without function_declarations.")
    if len(config.get("stopSequences") or ()) > 5:
        raise Rejection("The number of stop_sequences must not exceed 5.")
