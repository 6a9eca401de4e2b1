"""Models on servers that speak Chat Completions, such as llama.cpp, vLLM, Ollama and OpenRouter."""

from __future__ import annotations

from typing import Any

from warmfront.shared.catalogue.models import Model
from warmfront.shared.json_schema.validation import upgraded
from warmfront.shared.text import digest
from warmfront.workers.providers.base import Api, Request
from warmfront.workers.providers.openai.compatible.api import ChatCompletions
from warmfront.workers.providers.openai.compatible.request import offers_tools
from warmfront.workers.providers.openai.strict import strict_schema
from warmfront.workers.providers.provider import Provider


class CompatibleProvider(Provider[Api]):
    """Each model's entry names its own server and key."""

    account = ""
    has_credentials = True

    def _open(self) -> Api:
        return ChatCompletions(self._settings, self._environment)

    def endpoint(self, model: Model) -> str:
        key = self._environment.get(model.api_key_env or "", "")
        return digest(model.base_url or "", key)[:16] + super().endpoint(model)

    def enforceable(self, schema: dict[str, Any], request: Request) -> dict[str, Any] | None:
        """These servers hold every token to the schema, which leaves no way to call a tool."""
        may_call = offers_tools(request) and request.settings.tool_choice != "none"
        if may_call and not request.corrects_json:
            return None
        return strict_schema(schema) or upgraded(schema)
