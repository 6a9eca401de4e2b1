"""The Responses API, through OpenAI's SDK."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from functools import partial

import httpx2
import msgspec
import openai

from warmfront.shared.catalogue.models import OPENAI_HOST
from warmfront.shared.settings import Settings
from warmfront.workers.providers import transport
from warmfront.workers.providers.base import FLEX_SECONDS, Completion, Listener, Request
from warmfront.workers.providers.openai import wire
from warmfront.workers.providers.openai.faults import status_fault
from warmfront.workers.providers.openai.reply import WHO, Assembly, completion_of
from warmfront.workers.providers.openai.request import body_of, prompt_of


class Responses:
    def __init__(self, settings: Settings, environment: Mapping[str, str]) -> None:
        self.client = openai.OpenAI(
            api_key=wire.key_in(environment, "OPENAI_API_KEY"),
            base_url=environment.get("OPENAI_BASE_URL", "").strip() or f"https://{OPENAI_HOST}/v1",
            organization=environment.get("OPENAI_ORG_ID") or None,
            project=environment.get("OPENAI_PROJECT_ID") or None,
            timeout=transport.timeouts(settings.stall_seconds),
            max_retries=0,
        )

    def send(self, request: Request, listener: Listener) -> Completion:
        body, writes_long = body_of(request), request.markers.longest == "1h"
        with faults():
            if request.max_tokens == 0:
                response = self._post("/responses", body, request)
                return completion_of(response.json(), writes_long=writes_long)
            with closing(self._post("/responses", body | {"stream": True}, request)) as response:
                listener.opened(partial(transport.abort, response), response.headers)
                return wire.read_stream(response, Assembly(listener, writes_long=writes_long))

    def count_tokens(self, request: Request) -> int:
        with faults():
            response = self._post("/responses/input_tokens", prompt_of(request), request)
            return int(response.json()["input_tokens"])

    def close(self) -> None:
        self.client.close()

    def _post(self, path: str, body: wire.Json, request: Request) -> httpx2.Response:
        """The SDK's own copying and encoding of a prompt would be much of a step's CPU."""
        options: openai.RequestOptions = {
            "headers": request.headers,
            "security": {"bearer_auth": True},
        }
        if request.tier == "flex":
            options["timeout"] = transport.timeouts(FLEX_SECONDS + 30)
        return self.client.post(
            path,
            content=msgspec.json.encode(body),
            cast_to=httpx2.Response,
            options=options,
            stream="stream" in body,
        )


@contextmanager
def faults() -> Iterator[None]:
    try:
        yield
    except openai.APIStatusError as error:
        response = error.response
        raise status_fault(WHO, response.status_code, response.text, response.headers) from error
    except (openai.APIConnectionError, httpx2.HTTPError, json.JSONDecodeError) as error:
        cause = error.__cause__ if isinstance(error, openai.APIError) else None
        raise transport.broken(WHO, cause or error) from error
