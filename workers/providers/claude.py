"""Claude, through Anthropic's SDK."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import anthropic
import httpx2

from warmfront.shared.settings import Settings
from warmfront.shared.text import shorten, well_formed
from warmfront.workers.providers import transport
from warmfront.workers.providers.base import (
    Completion,
    FaultKind,
    Listener,
    ProviderFault,
    Request,
)
from warmfront.workers.providers.claude_reply import Assembly, tokens_in
from warmfront.workers.providers.claude_request import prompt_of

_OUT_OF_MONEY = ("spend_limit_reached", "You have reached your specified", "credit balance is too")


class Claude:
    def __init__(self, settings: Settings, environment: Mapping[str, str]) -> None:
        self._client = anthropic.Anthropic(
            api_key=environment.get("ANTHROPIC_API_KEY") or None,
            auth_token=environment.get("ANTHROPIC_AUTH_TOKEN") or None,
            base_url=environment.get("ANTHROPIC_BASE_URL") or None,
            timeout=transport.timeouts(settings.stall_seconds),
            max_retries=0,
        )

    def send(self, request: Request, listener: Listener) -> Completion:
        body = {**prompt_of(request), "max_tokens": request.max_tokens}
        with _faults():
            if request.max_tokens == 0:
                message = self._client.messages.create(**body)
                return Completion((), "max_tokens", tokens_in(message.usage.model_dump()))
            if request.model.diagnostics:
                body["diagnostics"] = {"previous_message_id": request.previous_message_id}
            with self._client.messages.create(**body, stream=True) as stream:
                listener.opened(partial(transport.abort, stream.response))
                return _read(stream.response, listener)

    def count_tokens(self, request: Request) -> int:
        with _faults():
            return self._client.messages.count_tokens(**prompt_of(request)).input_tokens

    def close(self) -> None:
        self._client.close()


def _read(response: httpx2.Response, listener: Listener) -> Completion:
    assembly = Assembly(listener)
    # Raw events cost a third of the CPU of the SDK's typed ones.
    for event in anthropic.Stream.raw_events(response):
        if event.event == "error":
            raise ProviderFault("transient", _shown(f"In mid-stream: {event.data}"), billed=True)
        if event.data:
            assembly.add(json.loads(event.data))
    return assembly.completion()


@contextmanager
def _faults() -> Iterator[None]:
    try:
        yield
    except anthropic.APIStatusError as error:
        raise _status_fault(error) from error
    except (anthropic.APIConnectionError, httpx2.HTTPError, json.JSONDecodeError) as error:
        cause = error.__cause__ if isinstance(error, anthropic.APIError) else error
        message = _shown(f"The connection to Anthropic failed: {cause or error!r}")
        raise ProviderFault(
            "transient", message, billed=not transport.never_arrived(cause)
        ) from error
    except (TypeError, anthropic.AnthropicError) as error:
        if isinstance(error, TypeError) and "authentication" not in str(error):
            raise
        message = f"Set ANTHROPIC_API_KEY in the worker's environment. {error}"
        raise ProviderFault("credentials", _shown(message)) from error


def _status_fault(error: anthropic.APIStatusError) -> ProviderFault:
    status, body = error.status_code, str(error.body or error.message)
    details: Any = error.body.get("error") if isinstance(error.body, dict) else None
    said = details.get("message", body) if isinstance(details, dict) else body
    kind: FaultKind = "invalid"
    if status in (401, 402, 403) or any(sign in body for sign in _OUT_OF_MONEY):
        kind = "credentials"
    elif status == 429:
        kind = "rate_limit"
    elif status in (503, 529):
        kind = "overloaded"
    elif status in (408, 409) or status >= 500:
        kind = "transient"
    elif status == 413 or "prompt is too long" in body:
        kind = "too_long"
    elif "bound to a different conversation" in body or "Invalid `signature`" in body:
        kind = "stale_thinking"
    try:
        retry_after = float(error.response.headers.get("retry-after", 0))
    except ValueError:
        retry_after = 0
    message = _shown(f"Anthropic answered {status}: {said}")
    return ProviderFault(kind, message, retry_after=retry_after)


def _shown(message: str) -> str:
    return shorten(well_formed(message), 600)
