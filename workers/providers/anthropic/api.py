"""Claude, through Anthropic's SDK."""

from __future__ import annotations

import json
import math
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import anthropic
import httpx2
import msgspec

from warmfront.shared.catalogue.platforms import predates_claude_4_7
from warmfront.shared.settings import Settings
from warmfront.workers.providers import transport
from warmfront.workers.providers.anthropic.clients import SETUP, is_about_credentials, open_client
from warmfront.workers.providers.anthropic.reply import Assembly, surcharge_in, tokens_in
from warmfront.workers.providers.anthropic.request import body_of, prompt_of
from warmfront.workers.providers.base import Completion, FaultKind, Listener, ProviderFault, Request

LEAST_SANDBOX_SECONDS = 300
_OUT_OF_MONEY = ("spend_limit_reached", "You have reached your specified", "credit balance is too")
_STALE_THINKING = re.compile(
    r"bound to a different conversation|Invalid `signature`|in `redacted_thinking`"
    r"|thinking` blocks .*cannot be modified"
)
_STATUSES = {
    "invalid_request_error": 400,
    "validationException": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "accessDeniedException": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
    "throttlingException": 429,
    "overloaded_error": 529,
    "serviceUnavailableException": 503,
}
"""What each type of error in a stream would be outside one. Any other is a 500."""


class Claude:
    def __init__(self, settings: Settings, environment: Mapping[str, str]) -> None:
        self.client = open_client(settings, environment)
        self._platform = settings.claude_platform

    def send(self, request: Request, listener: Listener) -> Completion:
        body, started = body_of(request, self._platform), time.monotonic()
        if self._platform == "bedrock" and predates_claude_4_7(body["model"]):
            body["anthropic_version"] = "bedrock-2023-05-31"
        with self.faults():
            if request.max_tokens == 0:
                message = self.client.messages.create(**_arguments(body, request))
                usage = message.usage.model_dump()
                return Completion((), "max_tokens", tokens_in(usage), surcharge=surcharge_in(usage))
            if request.model.diagnostics:
                body["diagnostics"] = {"previous_message_id": request.previous_message_id}
            with self._stream(body, request) as stream:
                listener.opened(partial(transport.abort, stream.response), stream.response.headers)
                assembly = Assembly(listener, request.entries)
                completion = _read(stream.response, assembly)
        # Beside a web tool the sandbox is free.
        if assembly.ran_code and len(request.server_tools) == 1:
            seconds = max(LEAST_SANDBOX_SECONDS, math.ceil(time.monotonic() - started))
            tokens = msgspec.structs.replace(completion.tokens, sandbox_seconds=seconds)
            return replace(completion, tokens=tokens)
        return completion

    def count_tokens(self, request: Request) -> int:
        # It refuses server tools.
        prompt = prompt_of(replace(request, server_tools=()))
        with self.faults():
            count = self.client.messages.count_tokens(**prompt, extra_headers=request.headers)
        return count.input_tokens

    def close(self) -> None:
        self.client.close()

    def _stream(self, body: dict[str, Any], request: Request) -> anthropic.Stream[Any]:
        if self._platform != "anthropic":  # The clouds' clients rewrite the body.
            arguments = _arguments(body, request)
            stream: anthropic.Stream[Any] = self.client.messages.create(**arguments, stream=True)
            return stream
        # The SDK's own copying and encoding of a prompt would be a quarter of a step's CPU.
        return self.client.post(
            "/v1/messages",
            content=msgspec.json.encode({**body, "stream": True}),
            cast_to=anthropic.types.Message,
            options={"headers": request.headers},
            stream=True,
            stream_cls=anthropic.Stream[anthropic.types.RawMessageStreamEvent],
        )

    @contextmanager
    def faults(self) -> Iterator[None]:
        try:
            yield
        except ProviderFault:
            raise
        except anthropic.APIStatusError as error:
            raise _status_fault(error) from error
        except (anthropic.APIConnectionError, httpx2.HTTPError, json.JSONDecodeError) as error:
            cause = error.__cause__ if isinstance(error, anthropic.APIError) else None
            raise transport.broken("Anthropic", cause or error) from error
        except Exception as error:
            if not is_about_credentials(error):
                raise
            raise ProviderFault("credentials", f"{SETUP[self._platform]} {error}") from error


def _arguments(body: dict[str, Any], request: Request) -> dict[str, Any]:
    """For the SDK's typed method, which has no parameter for some of the fields."""
    extra = dict(body)
    named = {name: extra.pop(name) for name in ("model", "messages", "max_tokens")}
    return {**named, "extra_body": extra, "extra_headers": request.headers}


def _read(response: httpx2.Response, assembly: Assembly) -> Completion:
    # Raw events cost a third of the CPU of the SDK's typed ones.
    try:
        for event in anthropic.Stream.raw_events(response):
            if assembly.has_ended:
                continue  # It is read to its end, so that the connection can be used again.
            if event.event == "error":
                raise typed_fault("In mid-stream", event.data, billed=assembly.has_begun)
            if event.data.startswith("{"):
                assembly.add(json.loads(event.data))
    except httpx2.HTTPError:
        if not assembly.has_ended:
            raise
    return assembly.completion()


def typed_fault(place: str, data: str, *, billed: bool) -> ProviderFault:
    types = re.findall(r'"type":\s*"(\w)(\w*)"', data)
    named = (first.lower() + rest for first, rest in types)
    status = next((_STATUSES[name] for name in named if name in _STATUSES), 500)
    return ProviderFault(_kind_of(status, data), f"{place}: {data}", billed=billed)


def _status_fault(error: anthropic.APIStatusError) -> ProviderFault:
    status, body = error.status_code, str(error.body or error.message)
    details: Any = error.body.get("error") if isinstance(error.body, dict) else None
    said = details.get("message", body) if isinstance(details, dict) else body
    try:
        retry_after = float(error.response.headers.get("retry-after", 0))
    except ValueError:
        retry_after = 0
    message = f"Anthropic answered {status}: {said}"
    return ProviderFault(_kind_of(status, body), message, retry_after=retry_after)


def _kind_of(status: int, body: str) -> FaultKind:
    if any(sign in body for sign in _OUT_OF_MONEY):
        return "quota"
    if "prompt is too long" in body or "Input is too long" in body:
        return "too_long"
    return "stale_thinking" if _STALE_THINKING.search(body) else transport.kind_of(status, body)
