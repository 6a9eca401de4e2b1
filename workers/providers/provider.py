"""All that the rest of a worker knows of one provider."""

from __future__ import annotations

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Generic, TypeVar
from urllib.parse import urlsplit

from warmfront.shared.catalogue.models import Model
from warmfront.shared.errors import InvalidRequest
from warmfront.shared.settings import Settings
from warmfront.shared.store import Store
from warmfront.workers.providers.base import Api, Request
from warmfront.workers.providers.batches import BatchApi

if TYPE_CHECKING:
    from warmfront.workers.agent.metered_call import Answer, Meter
    from warmfront.workers.agent.session import OpenSession

A = TypeVar("A", bound=Api, covariant=True)
Send = Callable[[Request], "Answer"]


class Provider(ABC, Generic[A]):
    account: str
    """A digest of its address and credentials."""
    has_credentials: bool
    base_url: str | None = None
    """Where the environment names another address than the provider's own."""
    unknown_surcharge: float = 0
    """What a call may cost above the listed prices, until a reply has said."""

    def __init__(self, settings: Settings, environment: Mapping[str, str], store: Store) -> None:
        self._settings, self._environment, self._store = settings, dict(environment), store
        self.surcharges: dict[str, float] = {}
        self.refused_schemas: set[tuple[str, str]] = set()
        """By model and digest: those that it turned out not to enforce."""
        self._api: A | None = None
        self._lock = threading.Lock()

    @abstractmethod
    def _open(self) -> A:
        """Imports the SDK, which takes a second and which many workers never need."""

    @property
    def api(self) -> A:
        with self._lock:
            self._api = self._api or self._open()
            return self._api

    def endpoint(self, model: Model) -> str:
        """Calls with the same one share a rate limit, and fail together."""
        return f"{self.account}:{model.api_name or model.name}"

    def host(self, model: Model) -> str:
        """Models with the same one are behind the same server or gateway."""
        return urlsplit(model.base_url or self.base_url or "").netloc or model.provider

    @property
    def environment(self) -> Mapping[str, str]:
        return self._environment

    def enforceable(self, schema: dict[str, Any], request: Request) -> dict[str, Any] | None:
        """A typed result's schema as it can be enforced in this request, if it can.

        It may allow more than the original, which the answer is checked against, and never
        shuts out what that asks for. Its top need not be an object.
        """
        return None

    @property
    def batches(self) -> BatchApi:
        """Asked only for a model whose entry in the catalogue has `batch`."""
        raise InvalidRequest("This model's provider has no batches. Remove its `batch` entry.")

    def with_caching(
        self, send: Send, session: OpenSession, meter: Meter, ceiling: int, *, warm: bool
    ) -> Send:
        """The cache strategy for one model step. By default, the request's markers are all."""
        return send

    def release_caches(self, *, periodic: bool = False) -> None:
        """Deletes what it stores at the provider and nobody uses."""

    def close(self) -> None:
        if self._api:
            self._api.close()
