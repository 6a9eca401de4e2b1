"""What a cluster's worker loads before it takes work, so that its first job is not slow."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping

from warmfront.shared.errors import WarmfrontError
from warmfront.shared.platforms import Platforms
from warmfront.workers.providers.base import ProviderFault
from warmfront.workers.runtime import Runtime


def preload(runtime: Runtime, environment: Mapping[str, str]) -> None:
    """The prices, and each SDK that has credentials. A job that needs more says what is wrong."""
    platforms, catalogue = Platforms.of(runtime.settings, environment), runtime.catalogue
    keys = {name for name, value in environment.items() if value}
    has_credentials = {
        "anthropic": platforms.claude != "anthropic"
        or keys & {"ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"},
        "gemini": platforms.gemini_on_vertex or keys & {"GEMINI_API_KEY", "GOOGLE_API_KEY"},
    }
    for name in catalogue.names:
        with contextlib.suppress(WarmfrontError, ProviderFault):
            model = catalogue[name]
            if has_credentials.pop(model.provider, False):
                runtime.providers.of(model)
