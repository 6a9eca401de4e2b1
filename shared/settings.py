"""Settings of a client or a worker, from `WARMFRONT_*` variables."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import quote, urlsplit

from pydantic import Field, PositiveInt, SecretStr, ValidationError, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict, SettingsError

from warmfront.shared.catalogue.models import ModelOverride
from warmfront.shared.definitions.base import Seconds
from warmfront.shared.definitions.budget import Budget, StatedBudget
from warmfront.shared.definitions.pacing import RateLimit
from warmfront.shared.errors import InvalidRequest


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="WARMFRONT_",
        env_nested_delimiter="__",
        env_ignore_empty=True,
        frozen=True,
        hide_input_in_errors=True,
    )

    redis_url: SecretStr | None = None
    """Unset, the client runs a private Redis and a worker of its own."""
    redis_password: SecretStr | None = None
    """Takes the place of a password in the URL, and needs no escaping."""
    redis_patience_seconds: Seconds = 60
    """How long an outage of Redis is waited out."""
    database_url: SecretStr | None = None
    """The archive. Unset, it is SQLite under the home or, in a cluster, there is none."""
    database_password: SecretStr | None = None
    archive_after_seconds: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 3600
    """How long an ended job or an idle session stays in Redis."""
    home: Path = Field(default_factory=lambda: Path.home() / ".warmfront")
    queue: Annotated[str, Field(pattern=r"^[\w.-]{1,100}$")] = "warmfront"
    concurrency: PositiveInt = 200
    shutdown_seconds: Seconds = 25
    """How long a stopping worker lets calls and tools in flight finish."""

    budget: StatedBudget = Field(default_factory=Budget.unlimited)
    """Caps on the whole deployment."""
    models: dict[str, ModelOverride] = Field(default_factory=dict)
    rate_limits: dict[str, RateLimit] = Field(default_factory=dict)
    """By model. Unset, a limit is learned from the provider."""
    claude_platform: Literal["anthropic", "bedrock", "vertex"] = "anthropic"
    bedrock_geography: Annotated[str, Field(pattern=r"^[a-z-]{2,20}$")] = "global"
    """The inference profile that Claude is called through on Bedrock, such as `us` or `eu`."""
    stagger_seconds: Annotated[float, Field(ge=0, le=60)] | None = None
    retention_days: Seconds | None = None
    """Unset, history stays until it is deleted."""

    provider_attempts: PositiveInt | None = None
    """Unset, 8 of a call that is paid for or that fails alone, and any number in an outage."""
    pipeline_patience_seconds: Seconds = 3600
    message_patience_seconds: Seconds = 300
    """How long a provider's trouble is waited out, for a pipeline and for a task or a message."""
    wait_usd_per_minute: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 0.6
    """What a minute without an answer is worth, against the cold cache of a fallback model."""
    upgrade_patience_seconds: Annotated[float, Field(ge=0)] = 30
    """How long a run that no live worker has the code for waits for a newer one."""
    blocked_seconds: Seconds = 600
    """How long a worker keeps its runs while a tool holds the GIL."""
    stall_seconds: Seconds = 300
    """How long a provider's stream may stay silent."""
    batch_poll_seconds: Annotated[float, Field(ge=0.1, le=300)] = 30
    """How often a provider is asked whether a batch has ended."""
    log_format: Literal["text", "json"] = "text"
    tracing: bool = False
    """Whether runs, model calls and tools make OpenTelemetry spans."""
    flower_auth: SecretStr | None = None
    """`user:password`, which Flower demands off loopback."""
    dashboard_token: SecretStr | None = None
    """Which the dashboard demands off loopback."""

    @field_validator("redis_url")
    @classmethod
    def _names_redis(cls, url: SecretStr | None) -> SecretStr | None:
        if url and urlsplit(url.get_secret_value()).scheme not in ("redis", "rediss", "unix"):
            raise ValueError("must begin with redis://, rediss:// or unix://")
        return url

    @field_validator("database_url")
    @classmethod
    def _names_database(cls, url: SecretStr | None) -> SecretStr | None:
        scheme = url and url.get_secret_value().partition("://")[0].partition("+")[0]
        if url and scheme not in ("postgresql", "postgres", "sqlite", "off"):
            raise ValueError("must begin with postgresql:// or sqlite://, or be off")
        return url

    @classmethod
    def load(cls, **overrides: Any) -> Settings:
        try:
            return cls(**overrides)
        except ValidationError as error:
            problems = (
                f"WARMFRONT_{'__'.join(map(str, e['loc'])).upper()}: {e['msg']}"
                for e in error.errors()
            )
            raise InvalidRequest("; ".join(problems)) from None
        except SettingsError as error:
            raise InvalidRequest(f"WARMFRONT_* settings: {error}: {error.__cause__}") from None

    @property
    def cluster_url(self) -> str | None:
        """The Redis URL with its password."""
        if self.redis_url is None:
            return None
        url = self.redis_url.get_secret_value()
        if self.redis_password is None:
            return url
        parts = urlsplit(url)
        password = quote(self.redis_password.get_secret_value(), safe="")
        host = parts.netloc.rpartition("@")[2]
        return parts._replace(netloc=f"{parts.username or ''}:{password}@{host}").geturl()
