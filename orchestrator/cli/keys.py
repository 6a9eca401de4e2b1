"""Whether a provider's SDK will find credentials. Their values are never shown."""

from __future__ import annotations

from collections.abc import Mapping

from warmfront.shared.errors import InvalidRequest

KEY_VARIABLES = {
    "anthropic": ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
    "gemini": ("GEMINI_API_KEY", "GOOGLE_API_KEY", "GOOGLE_GENAI_USE_VERTEXAI"),
}


def key_variable(provider: str, environment: Mapping[str, str]) -> str | None:
    return next((name for name in KEY_VARIABLES[provider] if environment.get(name)), None)


def require_key(provider: str, environment: Mapping[str, str]) -> None:
    if not key_variable(provider, environment):
        raise InvalidRequest(f"Set {KEY_VARIABLES[provider][0]} to call this model.")
