"""The providers, by the name that the catalogue gives each model."""

from warmfront.workers.providers.anthropic import AnthropicProvider
from warmfront.workers.providers.base import Api
from warmfront.workers.providers.gemini import GeminiProvider
from warmfront.workers.providers.openai import OpenAIProvider
from warmfront.workers.providers.openai.compatible import CompatibleProvider
from warmfront.workers.providers.provider import Provider

PROVIDERS: dict[str, type[Provider[Api]]] = {
    "anthropic": AnthropicProvider,
    "gemini": GeminiProvider,
    "openai": OpenAIProvider,
    "openai-compatible": CompatibleProvider,
}
