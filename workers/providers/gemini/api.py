"""Gemini, on its own API or on Vertex AI, through Google's SDK."""

from __future__ import annotations

import json
import re
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property, partial
from typing import NamedTuple
from urllib.parse import urlencode

import httpx2
from google import genai
from google.auth import exceptions as auth_errors
from google.genai import errors, types
from google.genai._api_client import BaseApiClient

from warmfront.shared.catalogue.models import Model
from warmfront.shared.settings import Settings
from warmfront.workers.providers import transport
from warmfront.workers.providers.base import (
    FLEX_SECONDS,
    Completion,
    Listener,
    ProviderFault,
    Request,
)
from warmfront.workers.providers.gemini.account import Account
from warmfront.workers.providers.gemini.reply import Assembly
from warmfront.workers.providers.gemini.request import Json, body_of, cached_part, prompt_of

PAGE_SIZE = 1000
_DEADLINE = "X-Server-Timeout"
_NO_ACCESS = re.compile(r"API_KEY_INVALID|API key expired")
_OUT_OF_MONEY = re.compile(r"spending cap|credits are depleted")
_DAILY_QUOTA = re.compile(r'"quotaId": "[^"]*PerDay')
_TOO_LONG = re.compile(r"exceeds the maximum number of tokens|payload size exceeds")
_CACHE_GONE = re.compile(r"(?i)cache.*(not found|expired)|not found.*cache")
_RETRY_DELAY = re.compile(r'"retryDelay": "(\d+(?:\.\d+)?)s"')
_SETUP = (
    "Set GEMINI_API_KEY in the worker's environment or, for Vertex AI, GOOGLE_CLOUD_PROJECT and "
    "application default credentials."
)


class ExplicitCache(NamedTuple):
    name: str
    label: str
    tokens: int


class Gemini:
    def __init__(self, settings: Settings, environment: Mapping[str, str]) -> None:
        self._account = Account.of(settings, environment)
        self._timeouts: Json = transport.timeouts(settings.stall_seconds).as_dict()
        self._calling = threading.local()
        self._http = httpx2.Client(
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=100),
            event_hooks={"request": [self._limit_silence], "response": [self._announce]},
        )

    def send(self, request: Request, listener: Listener) -> Completion:
        path = f"{self._path(request.model)}:streamGenerateContent?alt=sse"
        body = body_of(request, on_vertex=self._account.on_vertex)
        assembly, options = Assembly(listener, request.head.tools), _options(request)
        try:
            with _faults(), self._streaming(listener):
                for chunk in self._api.request_streamed("post", path, body, options):
                    assembly.add(json.loads(chunk.body or "{}"))
        except ProviderFault:
            if not assembly.has_ended:  # What a gateway does after the reply is no matter.
                raise
        return assembly.completion()

    def count_tokens(self, request: Request) -> int:
        path, body = self._path(request.model), prompt_of(request)
        if not self._account.on_vertex:
            body = {"generateContentRequest": {"model": path, **body}}
        answer = self.ask("post", f"{path}:countTokens", body, _options(request))
        return int(answer.get("totalTokens", 0))

    def create_cache(self, request: Request, label: str, seconds: float) -> ExplicitCache:
        with _faults():
            api, model = self._api, self._path(request.model)
        if api.project and api.vertexai:
            model = f"projects/{api.project}/locations/{api.location}/{model}"
        body = {"model": model, "displayName": label, **_ttl(seconds), **cached_part(request)}
        return _cache_in(self.ask("post", "cachedContents", body))

    def extend_cache(self, name: str, seconds: float) -> None:
        self.ask("patch", name, _ttl(seconds))

    def delete_cache(self, name: str) -> None:
        self.ask("delete", name, {})

    def list_caches(self) -> Iterator[ExplicitCache]:
        query: Json = {"pageSize": PAGE_SIZE}
        while True:
            page = self.ask("get", f"cachedContents?{urlencode(query)}", {})
            yield from map(_cache_in, page.get("cachedContents") or ())
            if not page.get("nextPageToken"):
                return
            query["pageToken"] = page["nextPageToken"]

    def close(self) -> None:
        self._http.close()

    @cached_property
    def _client(self) -> genai.Client:
        account = self._account
        if not (account.api_key or account.on_vertex):
            raise ProviderFault("credentials", _SETUP)
        options = types.HttpOptions(
            base_url=account.base_url,
            # The default version has neither explicit caches nor preview models.
            api_version="v1beta1" if account.on_vertex else "v1beta",
            httpx_client=self._http,
        )
        try:
            return genai.Client(
                vertexai=account.on_vertex,
                api_key=account.api_key,
                project=account.project,
                location=account.location,
                http_options=options,
            )
        except ValueError as error:
            raise ProviderFault("credentials", f"{_SETUP} {error}") from error

    @property
    def _api(self) -> BaseApiClient:
        """The SDK's addressing, credentials and streaming, below its typed layer.

        That layer converts the whole history on each call, and makes billed calls of its own.
        """
        return self._client._api_client

    def _path(self, model: Model) -> str:
        publisher = "publishers/google/" if self._account.on_vertex else ""
        return f"{publisher}models/{model.api_name or model.name}"

    def ask(
        self, method: str, path: str, body: Json, options: types.HttpOptions | None = None
    ) -> Json:
        with _faults():
            answer: Json = json.loads(self._api.request(method, path, body, options).body or "{}")
        return answer

    @contextmanager
    def _streaming(self, listener: Listener) -> Iterator[None]:
        """The SDK neither shows a stream's response nor closes one that is left unread."""
        responses: list[httpx2.Response] = []

        def opened(response: httpx2.Response) -> None:
            responses.append(response)
            listener.opened(partial(transport.abort, response), response.headers)

        self._calling.opened = opened
        try:
            yield
        finally:
            self._calling.opened = None
            for response in responses:
                response.close()

    def _announce(self, response: httpx2.Response) -> None:
        if opened := getattr(self._calling, "opened", None):
            opened(response)

    def _limit_silence(self, request: httpx2.Request) -> None:
        # The SDK's own time-out is also sent as a deadline, which would cut a long reply short.
        request.extensions["timeout"] = self._timeouts
        if request.headers.get(_DEADLINE) == str(FLEX_SECONDS):  # Flex is silent while it queues.
            silence = FLEX_SECONDS + self._timeouts["read"]
            request.extensions["timeout"] = {**self._timeouts, "read": silence}


def _options(request: Request) -> types.HttpOptions | None:
    headers = {
        **request.headers,
        **({_DEADLINE: str(FLEX_SECONDS)} if request.tier == "flex" else {}),
    }
    return types.HttpOptions(headers=headers) if headers else None


def _ttl(seconds: float) -> Json:
    return {"ttl": f"{seconds:.3f}s"}


def _cache_in(fields: Json) -> ExplicitCache:
    tokens = (fields.get("usageMetadata") or {}).get("totalTokenCount", 0)
    return ExplicitCache(fields["name"], fields.get("displayName", ""), tokens)


@contextmanager
def _faults() -> Iterator[None]:
    try:
        yield
    except errors.APIError as error:
        raise status_fault(error) from error
    except errors.UnknownApiResponseError as error:
        # Its message quotes the reply.
        raise ProviderFault("transient", "Gemini's reply was not JSON.", billed=True) from error
    except (httpx2.HTTPError, json.JSONDecodeError) as error:
        raise transport.broken("Gemini", error) from error
    except auth_errors.TransportError as error:
        raise ProviderFault("transient", f"No access token could be fetched: {error}") from error
    except auth_errors.GoogleAuthError as error:
        raise ProviderFault("credentials", f"{_SETUP} {error}") from error


def status_fault(error: errors.APIError) -> ProviderFault:
    body, status = json.dumps(error.details), error.code or 500
    kind = transport.kind_of(status, body)
    if status in (400, 403, 404) and _CACHE_GONE.search(body):
        kind = "cache_gone"
    elif _NO_ACCESS.search(body):
        kind = "credentials"
    elif _OUT_OF_MONEY.search(body):
        kind = "quota"
    elif _DAILY_QUOTA.search(body):
        said = f"Gemini's daily quota is used up until midnight Pacific time: {error.message}"
        return ProviderFault("quota", said)
    elif _TOO_LONG.search(body):
        kind = "too_long"
    elif status == 400 and "thought signature" in body.lower():
        kind = "stale_thinking"
    delay = _RETRY_DELAY.search(body)
    return ProviderFault(
        kind,
        f"Gemini answered {status}: {error.message or body}",
        billed=getattr(error.response, "status_code", None) == 200,
        retry_after=float(delay[1]) if delay else 0,
    )
