"""Tools that Gemini's API runs itself: their parts, and the grounding of an answer."""

import secrets

from warmfront.simulator import tokens
from warmfront.simulator.gemini import signatures
from warmfront.simulator.request import Json
from warmfront.simulator.script import Reply
from warmfront.simulator.serving.errors import ApiError, Rejection

SEARCH_USD = 0.014
_FIELDS = {
    "web_search": "googleSearch",
    "web_fetch": "urlContext",
    "code_execution": "codeExecution",
}
_WEB = {"web_search": ("GOOGLE_SEARCH_WEB", "queries"), "web_fetch": ("URL_CONTEXT", "urls")}


class ServerTools:
    def __init__(self, tools: list[Json], config: Json, on_vertex: bool) -> None:
        self._offered = {name for name, key in _FIELDS.items() if any(key in t for t in tools)}
        self._shows_calls = bool(config.get("includeServerSideToolInvocations"))
        if on_vertex and self._shows_calls:
            raise Rejection('Unknown name "includeServerSideToolInvocations" at tool_config.')
        mixed = self._offered and any("functionDeclarations" in tool for tool in tools)
        if mixed and not (self._shows_calls or on_vertex):
            raise Rejection(
                "Please enable tool_config.include_server_side_tool_invocations to use "
                "built-in tools with function calling."
            )

    def parts(self, reply: Reply) -> list[Json]:
        parts: list[Json] = []
        for call in reply.server_calls:
            if call.tool not in self._offered:
                raise ApiError(500, f"The script used {call.tool}, which the request lacks.")
            own, signed = {"id": secrets.token_hex(4)}, {"thoughtSignature": signatures.sign(0)}
            if call.tool == "code_execution":
                code = {"language": "PYTHON", "code": call.input}
                result = {"outcome": "OUTCOME_OK", "output": call.result}
                parts += [
                    {"executableCode": code | own, **signed},
                    {"codeExecutionResult": result | own},
                ]
            elif self._shows_calls:
                own["toolType"], argument = _WEB[call.tool]
                # What was found travels in the signature.
                found = {"thoughtSignature": signatures.sign(tokens.count(call.result))}
                parts += [
                    {"toolCall": own | {"args": {argument: [call.input]}}, **signed},
                    {"toolResponse": own | {"response": {}}, **found},
                ]
        return parts


def queries(reply: Reply) -> list[str]:
    return [call.input for call in reply.server_calls if call.tool == "web_search"]


def billed_input(reply: Reply) -> int:
    """What a search finds is free."""
    return sum(tokens.count(c.result) for c in reply.server_calls if c.tool != "web_search")


def add_to(response: Json, parts: list[Json], reply: Reply) -> None:
    if not (reply.server_calls and "candidates" in response):
        return
    candidate, usage = response["candidates"][0], response["usageMetadata"]
    candidate["content"]["parts"] = [*parts, *candidate["content"].get("parts", ())]
    candidate["groundingMetadata"] = {
        "webSearchQueries": queries(reply),
        "groundingChunks": [{"web": {"uri": c.url, "title": c.title}} for c in reply.citations],
        "groundingSupports": [
            {"segment": {"text": cited.text}, "groundingChunkIndices": [index]}
            for index, cited in enumerate(reply.citations)
        ],
    }
    if extra := billed_input(reply):
        usage["toolUsePromptTokenCount"] = extra
        usage["promptTokenCount"] -= extra
