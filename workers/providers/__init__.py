"""The providers. Each SDK is imported when a model first needs it."""

from __future__ import annotations

import importlib
import threading
from collections.abc import Mapping

from warmfront.shared.models import Model
from warmfront.shared.settings import Settings
from warmfront.workers.providers.base import Provider

_CLASSES = {"anthropic": ("claude", "Claude"), "gemini": ("gemini", "Gemini")}


class Providers:
    def __init__(self, settings: Settings, environment: Mapping[str, str]) -> None:
        self._settings = settings
        self._environment = dict(environment)
        self._open: dict[str, Provider] = {}
        self._lock = threading.Lock()

    def of(self, model: Model) -> Provider:
        if model.provider not in self._open:
            with self._lock:
                if model.provider not in self._open:
                    module, name = _CLASSES[model.provider]
                    build = getattr(importlib.import_module(f"{__name__}.{module}"), name)
                    self._open[model.provider] = build(self._settings, self._environment)
        return self._open[model.provider]

    def close(self) -> None:
        for provider in self._open.values():
            provider.close()
