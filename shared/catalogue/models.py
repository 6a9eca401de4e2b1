"""What Warmfront knows of one model: prices, sizes and capabilities."""

from __future__ import annotations

from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveInt,
    field_validator,
    model_validator,
)

from warmfront.shared.definitions.base import Definition
from warmfront.shared.definitions.model_settings import SettingName
from warmfront.shared.definitions.policies import TTL_SECONDS, Tier, Ttl
from warmfront.shared.definitions.server_tools import ServerToolName
from warmfront.shared.records.usage import Tokens

ProviderName = Literal["anthropic", "gemini", "openai", "openai-compatible"]
COMPATIBLE: ProviderName = "openai-compatible"
OPENAI_HOST = "api.openai.com"
OPENAI_KEYS = ("OPENAI_API_KEY", "OPENAI_ADMIN_KEY")
ServiceTier = Literal["standard", "batch", "flex"]
Rate = Annotated[float, Field(ge=0, allow_inf_nan=False)]
MILLION = 1e6
IMPLICIT_HIT_RATE = 0.85
"""Assumed of a provider that caches by itself, and promises no hit."""


def _as_input(prices: dict[str, Any]) -> float:
    return float(prices.get("input", 0))


class Prices(Definition):
    """US dollars per million tokens, for prompts of more than `above_tokens`."""

    input: Rate
    output: Rate
    cache_read: Rate = Field(default_factory=_as_input)
    cache_write_5m: Rate = Field(default_factory=_as_input)
    cache_write_1h: Rate = Field(default_factory=_as_input)
    above_tokens: NonNegativeInt = 0

    def write(self, ttl: Ttl) -> float:
        return self.cache_write_1h if ttl == "1h" else self.cache_write_5m


class Discount(Definition):
    """What a batch or flex costs, as a share of the standard prices."""

    tokens: Annotated[float, Field(gt=0, le=1)] = 0.5
    cache_read: Annotated[float, Field(gt=0, le=1)] = 0.5
    least_seconds: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 1800
    """The tier is not used with less time than this to spare."""

    def applied_to(self, prices: Prices) -> Prices:
        rates = prices.model_dump(exclude={"above_tokens", "cache_read"})
        changes = {name: rate * self.tokens for name, rate in rates.items()}
        changes["cache_read"] = prices.cache_read * self.cache_read
        return prices.model_copy(update=changes)


class MediaLimits(Definition):
    """What a provider takes in one request. Sizes are before base64, with room left for text."""

    count: int = 100
    total_bytes: int = 20_000_000
    image_bytes: int = 3_750_000
    pixels: int = 8_000
    many: int = 20
    pixels_of_many: int = 2_000
    """The longest side of any image, in a request with more than `many`."""
    refused: tuple[str, ...] = ()


class Capabilities(Definition):
    provider: ProviderName
    window: PositiveInt
    max_output: PositiveInt
    min_cache_tokens: NonNegativeInt
    markers: NonNegativeInt = 0
    """Cache breakpoints in a request. 0 where the provider caches implicitly."""
    lookback: PositiveInt = 20
    short_cache_seconds: PositiveInt = int(TTL_SECONDS["5m"])
    long_cache_seconds: PositiveInt = int(TTL_SECONDS["1h"])
    pings: bool = False
    """Whether a call with no output renews the cache."""
    binds_thinking: bool = False
    calls_tools: bool = True
    deferred_tools: bool = False
    diagnostics: bool = False
    takes_xhigh: bool = False
    """Gemini's highest thinking level."""
    settings: tuple[SettingName, ...] = ("stop_sequences",)
    """The `ModelSettings` that it takes."""
    structured_output: bool = False
    """Whether the provider can hold its reply to a schema."""
    server_tools: tuple[ServerToolName, ...] = ()
    search_usd: Rate = 0
    """The fee for one web search."""
    sandbox_usd_per_hour: Rate = 0
    limits_server_tools: bool = False
    """Whether the provider keeps to a server tool's `max_uses` and domains."""
    server_passes: PositiveInt | None = None
    """The most times that one call runs the model. `None` where the provider names no limit."""
    search_result_tokens: PositiveInt = 40_000
    """The most that one search adds to the prompt."""
    counts_tokens: bool = True
    top_tokens_per_second: PositiveInt = 300
    """No faster does it write, which bounds what a call that is cut off can have cost."""
    explicit_cache_min_tokens: PositiveInt | None = None
    storage_usd_per_hour: Rate | None = None
    """Per million tokens in an explicit cache. `None` where the model has none."""
    batch: Discount | None = None
    flex: Discount | None = None
    """`None` where the model or its platform lacks the tier."""
    media: MediaLimits = Field(default_factory=MediaLimits)
    small_model: str | None = None
    """The provider's cheap model, for summaries."""
    tier: Tier | None = None
    """Unset, it follows from the window."""
    api_name: str | None = None
    """The id that is sent, where it differs from the name that agents use."""
    base_url: str | None = None
    api_key_env: str | None = None
    """An `openai-compatible` server's address, and the workers' variable that holds its key."""

    def lifetime(self, ttl: Ttl) -> int:
        """In seconds."""
        return self.long_cache_seconds if ttl == "1h" else self.short_cache_seconds


class Model(Capabilities):
    name: str
    prices: tuple[Prices, ...]
    """By rising `above_tokens`."""

    @property
    def tool_tier(self) -> Tier:
        by_window: Tier = "medium" if self.window <= 65_536 else "large"
        return self.tier or ("small" if self.window <= 32_768 else by_window)

    def at(self, tier: ServiceTier) -> Model:
        """With the prices of that tier, if it has one."""
        discount = {"standard": None, "batch": self.batch, "flex": self.flex}[tier]
        if discount is None:
            return self
        return self.model_copy(update={"prices": tuple(map(discount.applied_to, self.prices))})

    def rates(self, prompt_tokens: float) -> Prices:
        tiers = reversed(self.prices)
        return next((p for p in tiers if prompt_tokens > p.above_tokens), self.prices[0])

    def usd(self, tokens: Tokens) -> float:
        rates = self.rates(tokens.prompt)
        return (
            tokens.uncached * rates.input
            + tokens.read * rates.cache_read
            + (tokens.cache_write_5m or 0) * rates.cache_write_5m
            + (tokens.cache_write_1h or 0) * rates.cache_write_1h
            + tokens.output * rates.output
        ) / MILLION

    def fees(self, tokens: Tokens) -> float:
        """What server tools cost beside their tokens. No tier or region changes it."""
        sandbox = (tokens.sandbox_seconds or 0) / 3600 * self.sandbox_usd_per_hour
        return (tokens.searches or 0) * self.search_usd + sandbox

    def bill(self, tokens: Tokens, surcharge: float) -> float:
        return self.usd(tokens) * (1 + surcharge) + self.fees(tokens)

    def usd_without_cache(self, tokens: Tokens) -> float:
        return self.usd(Tokens(uncached=tokens.prompt, output=tokens.output))

    def budget_tokens(self, tokens: Tokens) -> int:
        """Cache reads count at their share of the input price, and all else in full."""
        rates = self.rates(tokens.prompt)
        share = min(1.0, rates.cache_read / rates.input) if rates.input else 1.0
        return tokens.uncached + tokens.written + tokens.output + round(tokens.read * share)


class ModelOverride(Definition):
    """A new model, or corrections to a known one. What is unset comes from the catalogue."""

    model_config = ConfigDict(hide_input_in_errors=True)

    like: str | None = None
    """A known model to take the unset fields from."""
    prices: Prices | tuple[Prices, ...] | None = None
    provider: ProviderName | None = None
    window: PositiveInt | None = None
    max_output: PositiveInt | None = None
    min_cache_tokens: NonNegativeInt | None = None
    markers: NonNegativeInt | None = None
    lookback: PositiveInt | None = None
    short_cache_seconds: PositiveInt | None = None
    long_cache_seconds: PositiveInt | None = None
    pings: bool | None = None
    binds_thinking: bool | None = None
    calls_tools: bool | None = None
    deferred_tools: bool | None = None
    diagnostics: bool | None = None
    takes_xhigh: bool | None = None
    settings: tuple[SettingName, ...] | None = None
    structured_output: bool | None = None
    server_tools: tuple[ServerToolName, ...] | None = None
    search_usd: Rate | None = None
    sandbox_usd_per_hour: Rate | None = None
    server_passes: PositiveInt | None = None
    search_result_tokens: PositiveInt | None = None
    counts_tokens: bool | None = None
    top_tokens_per_second: PositiveInt | None = None
    explicit_cache_min_tokens: PositiveInt | None = None
    storage_usd_per_hour: Rate | None = None
    batch: Discount | None = None
    flex: Discount | None = None
    small_model: str | None = None
    tier: Tier | None = None
    api_name: str | None = None
    base_url: str | None = None
    api_key_env: Annotated[str, Field(pattern=r"^[A-Z_][A-Z0-9_]{0,99}$")] | None = None

    @field_validator("base_url")
    @classmethod
    def _names_a_server(cls, url: str | None) -> str | None:
        if url is None:
            return None
        parts = urlsplit(url.strip())
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            raise ValueError("must be an address such as http://127.0.0.1:8080/v1")
        if parts.username or parts.password:
            raise ValueError("cannot hold a key: name its variable in api_key_env")
        path = parts.path.rstrip("/").removesuffix("/chat/completions")
        return parts._replace(path=path, fragment="").geturl()

    @model_validator(mode="after")
    def _describes_its_server(self) -> Self:
        if self.provider != COMPATIBLE:
            if self.base_url or self.api_key_env:
                raise ValueError(f'base_url and api_key_env need "provider": "{COMPATIBLE}"')
            return self
        needed = ("base_url",) if self.like else ("base_url", "window", "prices")
        if missing := [name for name in needed if not getattr(self, name)]:
            raise ValueError(f"an {COMPATIBLE} model needs {' and '.join(missing)}")
        if self.api_key_env in OPENAI_KEYS and urlsplit(self.base_url).hostname != OPENAI_HOST:
            raise ValueError(
                f"{self.api_key_env} goes to OpenAI alone. Give this server a variable of its own"
            )
        return self
