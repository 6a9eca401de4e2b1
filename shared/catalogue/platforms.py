"""Where each provider's models are served from, what they lack there, and what that adds."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from warmfront.shared.catalogue.models import Capabilities
from warmfront.shared.errors import InvalidRequest

if TYPE_CHECKING:
    from warmfront.shared.settings import Settings

GLOBAL = "global"
REGIONAL_SURCHARGE = 0.1
VERTEX_CACHE_TOKENS = 2_048
_LACKS = {
    "anthropic": (),
    "vertex": ("diagnostics",),
    "bedrock": ("diagnostics", "counts_tokens", "deferred_tools"),
}
_LIVE_ONLY = {"batch": None, "flex": None}
"""The clouds' batch jobs are other services, which read from their own storage."""
# Newer models have no date or version in their ids.
_IDS = {
    ("bedrock", "claude-haiku-4-5"): "claude-haiku-4-5-20251001-v1:0",
    ("bedrock", "claude-opus-4-6"): "claude-opus-4-6-v1",
    ("vertex", "claude-haiku-4-5"): "claude-haiku-4-5@20251001",
}


def predates_claude_4_7(name: str) -> bool:
    return re.search(r"claude-(?:3|[a-z]+-4(?:-[0-6]\b|-\d{8}|@|$))", name) is not None


@dataclass(frozen=True)
class Platforms:
    claude: str = "anthropic"
    claude_region: str = GLOBAL
    """Vertex's region, or the geography of Bedrock's inference profile."""
    gemini_on_vertex: bool = False
    gemini_region: str = GLOBAL

    @classmethod
    def of(cls, settings: Settings, environment: Mapping[str, str]) -> Platforms:
        def variable(name: str, default: str = GLOBAL) -> str:
            return environment.get(name) or default

        regions = {"bedrock": settings.bedrock_geography, "vertex": variable("CLOUD_ML_REGION")}
        switch = variable("GOOGLE_GENAI_USE_ENTERPRISE", variable("GOOGLE_GENAI_USE_VERTEXAI", ""))
        on_vertex = switch.lower() in ("true", "1")
        return cls(
            settings.claude_platform,
            regions.get(settings.claude_platform, GLOBAL),
            on_vertex,
            variable("GOOGLE_CLOUD_LOCATION") if on_vertex else GLOBAL,
        )

    def changes(self, entry: Mapping[str, Any], name: str) -> dict[str, Any]:
        """To a model's entry in the catalogue."""
        on_vertex = entry["provider"] == "gemini" and self.gemini_on_vertex
        if on_vertex and entry.get("explicit_cache_min_tokens"):
            return {**_LIVE_ONLY, "explicit_cache_min_tokens": VERTEX_CACHE_TOKENS}
        if on_vertex:
            return {**_LIVE_ONLY}
        if entry["provider"] != "anthropic" or self.claude == "anthropic":
            return {}
        place = self.claude, self.claude_region
        if place == ("vertex", "europe-west1") and not predates_claude_4_7(name):
            raise InvalidRequest(
                f"Vertex AI does not serve {name} in europe-west1. Set CLOUD_ML_REGION to eu."
            )
        profile = f"{self.claude_region}.anthropic." if self.claude == "bedrock" else ""
        api_name = profile + _IDS.get((self.claude, name), name)
        server_tools = ("web_search",) if self.claude == "vertex" else ()
        lacks = {**dict.fromkeys(_LACKS[self.claude], False), "server_tools": server_tools}
        return {**lacks, **_LIVE_ONLY, "api_name": api_name}

    def surcharge(self, model: Capabilities) -> float:
        """The share that is added to listed prices."""
        is_global = {
            "gemini": self.gemini_region == GLOBAL,
            "anthropic": f"{GLOBAL}.anthropic." in (model.api_name or "")
            if self.claude == "bedrock"
            else self.claude_region == GLOBAL,
        }
        return 0.0 if is_global.get(model.provider, True) else REGIONAL_SURCHARGE
