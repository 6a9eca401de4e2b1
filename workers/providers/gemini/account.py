"""Which Gemini endpoint and credentials the environment names. It does not need the SDK."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from warmfront.shared.catalogue.platforms import Platforms
from warmfront.shared.settings import Settings
from warmfront.shared.text import digest


@dataclass(frozen=True)
class Account:
    on_vertex: bool
    base_url: str | None
    project: str | None
    location: str | None
    api_key: str | None = field(repr=False)

    @classmethod
    def of(cls, settings: Settings, environment: Mapping[str, str]) -> Account:
        def variable(name: str) -> str | None:
            return environment.get(name) or None

        platforms = Platforms.of(settings, environment)
        key = variable("GOOGLE_API_KEY") or variable("GEMINI_API_KEY")
        if not platforms.gemini_on_vertex:
            return cls(False, variable("GOOGLE_GEMINI_BASE_URL"), None, None, key)
        url, project = variable("GOOGLE_VERTEX_BASE_URL"), variable("GOOGLE_CLOUD_PROJECT")
        # As in the SDK, a key is for Vertex's express mode, which has no project or location.
        if key and not (project or variable("GOOGLE_CLOUD_LOCATION")):
            return cls(True, url, None, None, key)
        return cls(True, url, project, platforms.gemini_region, None)

    @property
    def id(self) -> str:
        """Workers with the same id can reach the same explicit caches."""
        parts = (self.base_url, self.project, self.location, self.api_key)
        return digest(*(part or "" for part in parts))[:16]
