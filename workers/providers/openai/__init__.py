"""OpenAI's models, through the Responses API."""

from __future__ import annotations

from collections.abc import Mapping
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from warmfront.shared.settings import Settings
from warmfront.shared.store import Store
from warmfront.shared.text import digest
from warmfront.workers.providers.base import ProviderFault, Request
from warmfront.workers.providers.batches import BatchApi
from warmfront.workers.providers.openai.strict import strict_schema
from warmfront.workers.providers.provider import Provider

if TYPE_CHECKING:
    from warmfront.workers.providers.openai.api import Responses


class OpenAIProvider(Provider["Responses"]):
    def __init__(self, settings: Settings, environment: Mapping[str, str], store: Store) -> None:
        super().__init__(settings, environment, store)
        names = ("BASE_URL", "API_KEY", "ORG_ID", "PROJECT_ID")
        url, key, *owners = (environment.get(f"OPENAI_{name}", "").strip() for name in names)
        self.account, self.has_credentials = digest("openai", url, key, *owners)[:16], bool(key)
        self.base_url = url

    def _open(self) -> Responses:
        if find_spec("openai") is None:
            message = "OpenAI's models need the extra: install warmfront[openai] on the workers."
            raise ProviderFault("credentials", message)
        from warmfront.workers.providers.openai.api import Responses

        return Responses(self._settings, self._environment)

    def enforceable(self, schema: dict[str, Any], request: Request) -> dict[str, Any] | None:
        return strict_schema(schema)

    @property
    def batches(self) -> BatchApi:
        client = self.api.client
        from warmfront.workers.providers.openai.batches import OpenAIBatches

        return OpenAIBatches(client)
