"""Claude, on Anthropic's API, Bedrock or Vertex AI."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from warmfront.shared.catalogue.platforms import REGIONAL_SURCHARGE
from warmfront.shared.settings import Settings
from warmfront.shared.store import Store
from warmfront.shared.text import digest
from warmfront.workers.providers.base import Request
from warmfront.workers.providers.batches import BatchApi
from warmfront.workers.providers.output_schema import Dialect, enforceable
from warmfront.workers.providers.provider import Provider

if TYPE_CHECKING:
    from warmfront.workers.providers.anthropic.api import Claude

DIALECT = Dialect(closed=True, most_optional=24, most_unions=16)


class AnthropicProvider(Provider["Claude"]):
    def __init__(self, settings: Settings, environment: Mapping[str, str], store: Store) -> None:
        super().__init__(settings, environment, store)
        names = ("BASE_URL", "API_KEY", "AUTH_TOKEN", "VERTEX_PROJECT_ID")
        url, key, token, project = (environment.get(f"ANTHROPIC_{name}", "") for name in names)
        is_own_api = settings.claude_platform == "anthropic"
        platform_url = environment.get(f"ANTHROPIC_{settings.claude_platform.upper()}_BASE_URL")
        self.base_url = url if is_own_api else platform_url
        self.account = digest(url, key, token, project)[:16]
        self.has_credentials = bool(key or token or not is_own_api)
        self.unknown_surcharge = REGIONAL_SURCHARGE * is_own_api  # A workspace may be US-only.

    def enforceable(self, schema: dict[str, Any], request: Request) -> dict[str, Any] | None:
        """Citations cannot go with a schema, and the web tools always make them."""
        cites = any(tool.name != "code_execution" for tool in request.server_tools)
        return None if cites or request.settings.citations else enforceable(schema, DIALECT)

    @property
    def batches(self) -> BatchApi:
        from warmfront.workers.providers.anthropic.batches import ClaudeBatches

        return ClaudeBatches(self.api)

    def _open(self) -> Claude:
        from warmfront.workers.providers.anthropic.api import Claude

        return Claude(self._settings, self._environment)
