"""The SDK's client for each platform that serves Claude."""

from __future__ import annotations

from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any

import anthropic

from warmfront.shared.catalogue.platforms import Platforms
from warmfront.shared.errors import InvalidRequest
from warmfront.shared.settings import Settings
from warmfront.workers.providers import transport

SETUP = {
    "anthropic": "Set ANTHROPIC_API_KEY in the worker's environment.",
    "bedrock": "Give the worker AWS credentials, or AWS_BEARER_TOKEN_BEDROCK.",
    "vertex": "Give the worker Google Cloud's application default credentials.",
}


def open_client(
    settings: Settings, environment: Mapping[str, str]
) -> anthropic.Anthropic | anthropic.AnthropicBedrock | anthropic.AnthropicVertex:
    def variable(name: str) -> str | None:
        return environment.get(name) or None

    common: Any = {"timeout": transport.timeouts(settings.stall_seconds), "max_retries": 0}
    if settings.claude_platform == "bedrock":
        region = variable("AWS_REGION") or variable("AWS_DEFAULT_REGION")
        if find_spec("botocore") is None:
            raise InvalidRequest("Claude on Bedrock needs the extra: install warmfront[bedrock].")
        if region is None:
            raise InvalidRequest("Claude on Bedrock needs AWS_REGION in the worker's environment.")
        return anthropic.AnthropicBedrock(
            aws_region=region,
            api_key=variable("AWS_BEARER_TOKEN_BEDROCK"),
            base_url=variable("ANTHROPIC_BEDROCK_BASE_URL"),
            # With any middleware, the SDK turns AWS's frames into the events that we read.
            middleware=[lambda request, call_next: call_next(request)],
            **common,
        )
    if settings.claude_platform == "vertex":
        project = variable("ANTHROPIC_VERTEX_PROJECT_ID") or variable("GOOGLE_CLOUD_PROJECT")
        if project is None:
            raise InvalidRequest(
                "Claude on Vertex AI needs ANTHROPIC_VERTEX_PROJECT_ID in the worker's environment."
            )
        return anthropic.AnthropicVertex(
            region=Platforms.of(settings, environment).claude_region,
            project_id=project,
            base_url=variable("ANTHROPIC_VERTEX_BASE_URL"),
            **common,
        )
    return anthropic.Anthropic(
        api_key=variable("ANTHROPIC_API_KEY"),
        auth_token=variable("ANTHROPIC_AUTH_TOKEN"),
        base_url=variable("ANTHROPIC_BASE_URL"),
        **common,
    )


def is_about_credentials(error: Exception) -> bool:
    """The SDK and the clouds' libraries have no common exception for missing credentials."""
    if type(error).__module__.startswith(("botocore.", "google.auth.")):
        return True
    if isinstance(error, TypeError | RuntimeError):
        return "could not resolve" in str(error).lower()
    return isinstance(error, anthropic.AnthropicError)
