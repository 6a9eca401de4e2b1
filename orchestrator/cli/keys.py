"""Whether a provider's SDK will find credentials. Their values are never shown."""

from __future__ import annotations

import os

from warmfront.shared.catalogue.models import COMPATIBLE, Capabilities
from warmfront.shared.errors import InvalidRequest
from warmfront.shared.settings import Settings

KEY_VARIABLES = {
    "anthropic": ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
    "gemini": ("GEMINI_API_KEY", "GOOGLE_API_KEY", "GOOGLE_CLOUD_PROJECT"),
    "openai": ("OPENAI_API_KEY",),
}


def credentials_of(provider: str, settings: Settings) -> str | None:
    """The variable that supplies them."""
    if provider == "anthropic" and settings.claude_platform != "anthropic":
        return f"WARMFRONT_CLAUDE_PLATFORM={settings.claude_platform}"
    return next((name for name in KEY_VARIABLES[provider] if os.environ.get(name)), None)


def require_key(model: Capabilities, settings: Settings) -> None:
    if model.provider == COMPATIBLE:
        if model.api_key_env and not os.environ.get(model.api_key_env):
            raise InvalidRequest(f"Set {model.api_key_env} to call this model.")
    elif not credentials_of(model.provider, settings):
        raise InvalidRequest(f"Set {KEY_VARIABLES[model.provider][0]} to call this model.")
