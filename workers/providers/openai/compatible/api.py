"""Chat Completions, over plain HTTP.

OpenAI's SDK would add the key, the organisation and the headers that it finds in the environment.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from functools import partial

import httpx2
import msgspec

from warmfront.shared.redaction import without
from warmfront.shared.settings import Settings
from warmfront.workers.providers import transport
from warmfront.workers.providers.base import Completion, Listener, ProviderFault, Request
from warmfront.workers.providers.openai import wire
from warmfront.workers.providers.openai.compatible.reply import Assembly
from warmfront.workers.providers.openai.compatible.request import body_of
from warmfront.workers.providers.openai.faults import status_fault


class ChatCompletions:
    def __init__(self, settings: Settings, environment: Mapping[str, str]) -> None:
        self._environment = environment
        self._client = httpx2.Client(
            timeout=transport.timeouts(settings.stall_seconds),
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=100),
        )

    def send(self, request: Request, listener: Listener) -> Completion:
        model = request.model
        key = wire.key_in(self._environment, model.api_key_env) if model.api_key_env else ""
        base = httpx2.URL(model.base_url or "")
        url = base.copy_with(path=f"{base.path.rstrip('/')}/chat/completions")
        who = str(url.copy_with(query=None))
        headers = httpx2.Headers({"authorization": f"Bearer {key}"} if key else {})
        headers.update({"content-type": "application/json", **request.headers})
        content = msgspec.json.encode(body_of(request))
        try:
            with self._client.stream("POST", url, content=content, headers=headers) as response:
                if not response.is_success:
                    response.read()
                    said = response.text or response.reason_phrase
                    raise status_fault(who, response.status_code, said, response.headers)
                listener.opened(partial(transport.abort, response), response.headers)
                return _read(response, Assembly(listener, request, who), who)
        except ProviderFault as fault:
            fault.args = (
                without([key], str(fault)),
            )  # A server may quote the key that it refuses.
            raise
        except (httpx2.HTTPError, json.JSONDecodeError) as error:
            raise transport.broken(who, error) from error
        except (AttributeError, KeyError, TypeError) as error:
            said = f"{who} sent a reply that is not a chat completion: {error!r}"
            raise ProviderFault("invalid", said, billed=True) from error

    def count_tokens(self, request: Request) -> int:
        raise ProviderFault("invalid", "Chat Completions cannot count tokens.")

    def close(self) -> None:
        self._client.close()


def _read(response: httpx2.Response, assembly: Assembly, who: str) -> Completion:
    kind = response.headers.get("content-type", "").partition(";")[0].strip().lower()
    if kind == "text/event-stream":
        return wire.read_stream(response, assembly)
    if kind != "application/json":
        said = f"{who} answered with {kind or 'no content type'}. Check the model's base_url."
        raise ProviderFault("invalid", said)
    # Some gateways answer whole, whatever was asked.
    whole = json.loads(response.read())
    if not whole.keys() & {"choices", "error"}:
        raise KeyError("choices")
    assembly.add(whole)
    return assembly.completion()
