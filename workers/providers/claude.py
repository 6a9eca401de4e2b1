"""Claude, through Anthropic's SDK."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import anthropic
import httpx2
import msgspec

from warmfront.shared.settings import Settings
from warmfront.workers.providers import transport
from warmfront.workers.providers.base import Completion, Listener, ProviderFault, Request
from warmfront.workers.providers.claude_clients import SETUP, is_about_credentials, open_client
from warmfront.workers.providers.claude_reply import Assembly, tokens_in
from warmfront.workers.providers.claude_request import prompt_of

_OUT_OF_MONEY = ("spend_limit_reached", "You have reached your specified", "credit balance is too")


class Claude:
    def __init__(self, settings: Settings, environment: Mapping[str, str]) -> None:
        self._client = open_client(settings, environment)
        self._platform = settings.claude_platform

    def send(self, request: Request, listener: Listener) -> Completion:
        body = {**prompt_of(request), "max_tokens": request.max_tokens}
        with self._faults():
            if request.max_tokens == 0:
                message = self._client.messages.create(**body)
                return Completion((), "max_tokens", tokens_in(message.usage.model_dump()))
            if request.model.diagnostics:
                body["diagnostics"] = {"previous_message_id": request.previous_message_id}
            with self._stream(body) as stream:
                listener.opened(partial(transport.abort, stream.response))
                return _read(stream.response, listener)

    def count_tokens(self, request: Request) -> int:
        with self._faults():
            return self._client.messages.count_tokens(**prompt_of(request)).input_tokens

    def close(self) -> None:
        self._client.close()

    def _stream(self, body: dict[str, Any]) -> anthropic.Stream[Any]:
        if self._platform != "anthropic":  # The clouds' clients rewrite the body.
            stream: anthropic.Stream[Any] = self._client.messages.create(**body, stream=True)
            return stream
        # The SDK's own copying and encoding of a prompt would be a quarter of a step's CPU.
        return self._client.post(
            "/v1/messages",
            content=msgspec.json.encode({**body, "stream": True}),
            cast_to=anthropic.types.Message,
            stream=True,
            stream_cls=anthropic.Stream[anthropic.types.RawMessageStreamEvent],
        )

    @contextmanager
    def _faults(self) -> Iterator[None]:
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


def _read(response: httpx2.Response, listener: Listener) -> Completion:
    assembly = Assembly(listener)
    # Raw events cost a third of the CPU of the SDK's typed ones.
    for event in anthropic.Stream.raw_events(response):
        if event.event == "error":
            raise ProviderFault("transient", f"In mid-stream: {event.data}", billed=True)
        if event.data:
            assembly.add(json.loads(event.data))
    return assembly.completion()


def _status_fault(error: anthropic.APIStatusError) -> ProviderFault:
    status, body = error.status_code, str(error.body or error.message)
    details: Any = error.body.get("error") if isinstance(error.body, dict) else None
    said = details.get("message", body) if isinstance(details, dict) else body
    kind = transport.kind_of(status, body)
    if any(sign in body for sign in _OUT_OF_MONEY):
        kind = "credentials"
    elif "prompt is too long" in body or "Input is too long" in body:
        kind = "too_long"
    elif "bound to a different conversation" in body or "Invalid `signature`" in body:
        kind = "stale_thinking"
    try:
        retry_after = float(error.response.headers.get("retry-after", 0))
    except ValueError:
        retry_after = 0
    return ProviderFault(kind, f"Anthropic answered {status}: {said}", retry_after=retry_after)
