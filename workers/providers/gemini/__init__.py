"""Gemini, on its own API or Vertex AI, with its explicit caches."""

from __future__ import annotations

from collections.abc import Mapping
from concurrent.futures import wait
from functools import partial
from typing import TYPE_CHECKING, Any

from warmfront.shared.settings import Settings
from warmfront.shared.store import Store
from warmfront.workers.agent.metered_call import Meter
from warmfront.workers.agent.session import OpenSession
from warmfront.workers.providers.base import Request
from warmfront.workers.providers.batches import BatchApi
from warmfront.workers.providers.gemini.account import Account
from warmfront.workers.providers.gemini.caches import release
from warmfront.workers.providers.gemini.caches.strategy import ExplicitCaching
from warmfront.workers.providers.output_schema import Dialect, enforceable
from warmfront.workers.providers.provider import Provider, Send
from warmfront.workers.runtime.threads import POOL

if TYPE_CHECKING:
    from warmfront.workers.providers.gemini.api import Gemini

RELEASE_SECONDS = 1.0
DIALECT = Dialect(
    closed=False, keywords=("minimum", "maximum"), formats=("date-time", "date", "time")
)


class GeminiProvider(Provider["Gemini"]):
    def __init__(self, settings: Settings, environment: Mapping[str, str], store: Store) -> None:
        super().__init__(settings, environment, store)
        account = Account.of(settings, environment)
        self.account, self.has_credentials = account.id, bool(account.on_vertex or account.api_key)
        self.base_url = account.base_url
        self._caches = store.explicit_caches(account.id)

    def _open(self) -> Gemini:
        from warmfront.workers.providers.gemini.api import Gemini

        return Gemini(self._settings, self._environment)

    def enforceable(self, schema: dict[str, Any], request: Request) -> dict[str, Any] | None:
        return None if request.settings.forces_tool else enforceable(schema, DIALECT)

    @property
    def batches(self) -> BatchApi:
        from warmfront.workers.providers.gemini.batches import GeminiBatches

        return GeminiBatches(self.api)

    def with_caching(
        self, send: Send, session: OpenSession, meter: Meter, ceiling: int, *, warm: bool
    ) -> Send:
        caching = ExplicitCaching(session, meter, self._store, self._caches, self.api)
        return partial(caching.send, send, ceiling, warm=warm)

    def release_caches(self, *, periodic: bool = False) -> None:
        chore = f"release:{self.account}"
        if not periodic or self._store.workers.claim_chore(chore, RELEASE_SECONDS * 0.9):
            release.release_caches(self._store, self._caches, lambda: self.api)

    def close(self) -> None:
        if self._api:
            wait([POOL.submit(self.release_caches)], 2 * RELEASE_SECONDS)
        super().close()
