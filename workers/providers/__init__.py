"""The providers. Each SDK is imported when a model first needs it."""

from __future__ import annotations

import importlib
import threading
from collections.abc import Mapping
from typing import TYPE_CHECKING, cast

from warmfront.shared.models import Model, ProviderName
from warmfront.shared.platforms import REGIONAL_SURCHARGE
from warmfront.shared.settings import Settings
from warmfront.shared.text import digest
from warmfront.workers.providers.base import Provider
from warmfront.workers.providers.gemini_account import Account

if TYPE_CHECKING:
    from warmfront.workers.providers.gemini import Gemini

_CLASSES = {"anthropic": ("claude", "Claude"), "gemini": ("gemini", "Gemini")}


class Providers:
    def __init__(self, settings: Settings, environment: Mapping[str, str]) -> None:
        self._settings = settings
        self._environment = dict(environment)
        self._open: dict[str, Provider] = {}
        self._surcharges: dict[str, float] = {}
        self._lock = threading.Lock()
        self.gemini_account = Account.of(settings, environment).id
        self._accounts = {"gemini": self.gemini_account, "anthropic": _claude_account(environment)}

    def most_surcharge(self, model: Model) -> float:
        """Until Anthropic has answered once, its workspace may be one that costs more."""
        is_own_api = model.provider == "anthropic" and self._settings.claude_platform == "anthropic"
        return self._surcharges.get(model.name, REGIONAL_SURCHARGE * is_own_api)

    def note_surcharge(self, model: Model, share: float) -> None:
        self._surcharges[model.name] = share

    def endpoint(self, model: Model) -> str:
        """Calls with the same one share a rate limit, and fail together."""
        return f"{self._accounts[model.provider]}:{model.api_name or model.name}"

    def of(self, model: Model) -> Provider:
        return self._named(model.provider)

    @property
    def gemini(self) -> Gemini:
        return cast("Gemini", self._named("gemini"))

    def is_open(self, provider: ProviderName) -> bool:
        return provider in self._open

    def _named(self, provider: ProviderName) -> Provider:
        if provider not in self._open:
            with self._lock:
                if provider not in self._open:
                    module, name = _CLASSES[provider]
                    build = getattr(importlib.import_module(f"{__name__}.{module}"), name)
                    self._open[provider] = build(self._settings, self._environment)
        return self._open[provider]

    def close(self) -> None:
        for provider in self._open.values():
            provider.close()


def _claude_account(environment: Mapping[str, str]) -> str:
    names = ("BASE_URL", "API_KEY", "AUTH_TOKEN", "VERTEX_PROJECT_ID")
    return digest(*(environment.get(f"ANTHROPIC_{name}", "") for name in names))[:16]
