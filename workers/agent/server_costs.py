"""What a call with server tools can cost. Each use starts another pass over the whole prompt."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec import structs

from warmfront.shared.catalogue.support import unbounded
from warmfront.shared.definitions.agent import Agent
from warmfront.shared.definitions.budget import Budget, Scope
from warmfront.shared.definitions.server_tools import CodeExecution, WebSearch
from warmfront.shared.errors import Failure
from warmfront.shared.records.usage import Tokens
from warmfront.workers.providers.base import Request

SANDBOX_SECONDS = 3_600


def most_of_call(request: Request, prompt: int) -> Tokens | None:
    """Over all of its passes. `None` if the provider names no limit to them."""
    model, tools = request.model, request.server_tools
    if model.server_passes is None:
        return None
    searches = sum(
        tool.uses if model.limits_server_tools else model.server_passes
        for tool in tools
        if isinstance(tool, WebSearch)
    )
    # Calls may be made side by side, so every result can be there from the second pass on.
    found = searches * _largest_result(request) or model.window
    contexts = (prompt + found + n * request.max_tokens for n in range(model.server_passes))
    return Tokens(
        uncached=sum(min(model.window, context) for context in contexts),
        output=model.server_passes * request.max_tokens,
        searches=searches,
        sandbox_seconds=SANDBOX_SECONDS * any(isinstance(one, CodeExecution) for one in tools),
    )


def usd_of_most(request: Request, most: Tokens, surcharge: float) -> float:
    """A token is written to the cache once, however many passes read it."""
    model, written = request.model, 0
    if request.markers:
        last_pass = most.prompt // (model.server_passes or 1) + most.output
        written = min(model.window, last_pass, most.prompt)
    lifetime = f"cache_write_{request.markers.longest}"
    cached = structs.replace(most, uncached=most.uncached - written, **{lifetime: written})
    return max(model.bill(most, surcharge), model.bill(cached, surcharge))


def with_later_passes(
    request: Request, first: Tokens, calls: int, results: int, result_chars: int
) -> Tokens:
    """The most for a call that was cut off, by the server's calls and results that were seen."""
    if not (calls or results):
        return first
    unseen = max(0, calls - results) * _largest_result(request)
    context = min(request.model.window, first.prompt + first.output + result_chars + unseen)
    uses, names = max(calls, results), {tool.name for tool in request.server_tools}
    return structs.replace(
        first,
        uncached=first.uncached + uses * context,
        searches=uses * ("web_search" in names),
        sandbox_seconds=SANDBOX_SECONDS * ("code_execution" in names),
    )


def stated_caps(scopes: Sequence[Scope], agent: Agent) -> list[tuple[Scope, str]]:
    """Those that someone chose. The defaults only stop runaways."""
    is_stated = "tokens_per_run" in agent.budget.model_fields_set
    default = ("run", "tokens_per_run", None if is_stated else Budget().tokens_per_run)
    return [
        (scope, cap)
        for scope in scopes
        for cap, limit in scope.caps.items()
        if scope.kind != "default" and (scope.kind, cap, limit) != default
    ]


def cannot_be_kept(scope: Scope, cap: str, request: Request) -> Failure:
    tools = [tool.name for tool in request.server_tools]
    message = unbounded(request.model.name, tools, f"the {scope.kind}'s {cap} cap")
    details = {"scope": scope.kind, "name": scope.name, "cap": cap, "limit": scope.caps[cap]}
    return Failure("budget", message, {**details, "used": 0, "frees_at": None})


def with_server_tools_named(failure: Failure, request: Request) -> Failure:
    """Otherwise nobody would see why a short prompt needs so much."""
    if request.model.server_passes is None:
        return failure
    names = " and ".join(tool.name for tool in request.server_tools)
    why = (
        f" With {names}, one call may read its prompt and results {request.model.server_passes} "
        "times, and that much is reserved."
    )
    return structs.replace(failure, message=failure.message + why)


def _largest_result(request: Request) -> int:
    """Nothing but the window bounds a fetched PDF, or what code prints."""
    only_searches = all(isinstance(tool, WebSearch) for tool in request.server_tools)
    return request.model.search_result_tokens if only_searches else request.model.window
