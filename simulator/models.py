"""Prices and limits. The table is the simulator's own, so that it can check Warmfront's."""

import re
from dataclasses import dataclass, replace
from typing import Literal

Tier = Literal["standard", "batch", "flex"]


@dataclass(frozen=True)
class Prices:
    """USD per million tokens."""

    input: float
    output: float
    cache_read: float
    cache_write_5m: float = 0.0
    cache_write_1h: float = 0.0


@dataclass
class Model:
    prices: Prices
    min_cache_tokens: int = 512
    window: int = 1_000_000
    max_output: int = 128_000
    # A prompt above `long_above` tokens reprices the whole request.
    long_prices: Prices | None = None
    long_above: int = 0
    # Whether the thinking of earlier turns stays in the prompt, billed as input.
    keeps_thinking: bool = True
    # A batch and flex halve every price, but that of cache reads only in these tiers.
    halves_reads: tuple[Tier, ...] = ("batch", "flex")

    # Claude
    binds_thinking: bool = False
    thinking_types: tuple[str, ...] = ("adaptive", "disabled")
    allows_prefill: bool = False
    allows_forced_tools: bool = True
    allows_system_messages: bool = True

    # Gemini. Storage is in USD per million tokens per hour; None means no explicit caching.
    storage_price: float | None = None
    min_explicit_tokens: int = 1_024

    # OpenAI. Without breakpoints, a repeated prefix is cached by itself and written free.
    breakpoints: bool = False
    has_flex: bool = False

    def prices_for(self, prompt_tokens: int) -> Prices:
        if self.long_prices and prompt_tokens > self.long_above:
            return self.long_prices
        return self.prices


def _claude(input: float, output: float, read: float) -> Prices:
    return Prices(input, output, read, input * 1.25, input * 2)


def _bound(prices: Prices, *other_thinking: str) -> Model:
    return Model(
        prices,
        binds_thinking=True,
        thinking_types=("adaptive", *other_thinking),
        allows_forced_tools=False,
    )


def _claude_4_6(prices: Prices, minimum: int) -> Model:
    return Model(
        prices,
        minimum,
        thinking_types=("adaptive", "enabled", "disabled"),
        allows_system_messages=False,
    )


def _gemini(
    input: float, output: float, read: float, storage: float | None = None, *halves_reads: Tier
) -> Model:
    prices = Prices(input, output, read)
    return Model(prices, 4_096, 1_048_576, 65_536, storage_price=storage, halves_reads=halves_reads)


def _gpt(input: float, output: float, read: float, *, has_flex: bool = False) -> Model:
    def prices(times: float, output_times: float) -> Prices:
        writes = input * 1.25 * times, input * 2.5 * times
        return Prices(input * times, output * output_times, read * times, *writes)

    long = prices(2, 1.5)
    return Model(
        prices(1, 1), 1_024, 1_050_000, 128_000, long, 272_000, breakpoints=True, has_flex=has_flex
    )


def default_models() -> dict[str, Model]:
    opus = _claude(5, 25, 0.50)
    return {
        "claude-opus-5-6": _bound(_claude(4, 20, 0.20)),
        "claude-opus-5-5": _bound(_claude(4, 20, 0.20)),
        "claude-sonnet-5-6": _bound(_claude(2, 10, 0.10)),
        "claude-sonnet-5-5": _bound(_claude(2, 10, 0.10), "between_tools"),
        "claude-haiku-5-5": Model(
            _claude(0.10, 0.50, 0.01),
            long_prices=_claude(0.50, 2.50, 0.05),
            long_above=100_000,
            binds_thinking=True,
        ),
        "claude-fable-5-2": _bound(_claude(8, 40, 0.20)),
        "claude-fable-5-1": _bound(_claude(10, 50, 0.25)),
        "claude-opus-5": Model(opus),
        "claude-opus-4-8": Model(opus, 1_024),
        "claude-opus-4-7": Model(opus, 2_048, allows_system_messages=False),
        "claude-opus-4-6": _claude_4_6(opus, 4_096),
        # Sonnet 5 ignores system messages. A refusal is the only way for a test to notice.
        "claude-sonnet-5": Model(_claude(2, 10, 0.20), 1_024, allows_system_messages=False),
        "claude-sonnet-4-6": _claude_4_6(_claude(3, 15, 0.30), 1_024),
        "claude-haiku-4-5": Model(
            _claude(1, 5, 0.10),
            4_096,
            window=200_000,
            max_output=64_000,
            keeps_thinking=False,
            thinking_types=("enabled", "disabled"),
            allows_prefill=True,
            allows_system_messages=False,
        ),
        "gemini-4-carbon": _gemini(4, 20, 0.20),
        "gemini-4-argon": _gemini(4, 20, 0.20),
        "gemini-4-neon": _gemini(3, 15, 0.15, None, "batch", "flex"),
        "gemini-4-hydrogen": _gemini(1.5, 7.5, 0.075),
        "gemini-helium": _gemini(1.5, 7.5, 0.075),
        "gemini-3.8-flash": _gemini(1.5, 7.5, 0.15, 1.0, "batch", "flex"),
        "gemini-3.7-flash": _gemini(1.5, 7.5, 0.15, 1.0),
        "gemini-3.6-flash": _gemini(1.5, 7.5, 0.15, 1.0),
        "gemini-3.5-flash-lite": _gemini(0.30, 2.5, 0.03, 1.0),
        "gemini-3.1-flash-lite": replace(
            _gemini(0.25, 1.5, 0.025, 1.0, "batch"), keeps_thinking=False
        ),
        "gemini-3.1-pro-preview": replace(
            _gemini(2, 12, 0.20, 4.5),
            long_prices=Prices(4, 18, 0.40),
            long_above=200_000,
            keeps_thinking=False,
        ),
        "gpt-6.3-astra": _gpt(8, 40, 0.40),
        "gpt-6.2-astra": _gpt(8, 40, 0.40),
        "gpt-6.2-sol": _gpt(2, 10, 0.10),
        "gpt-6.1-sol": _gpt(2, 10, 0.10),
        "gpt-6.1-terra": _gpt(1, 5, 0.05, has_flex=True),
        "gpt-6-luna": _gpt(0.10, 0.50, 0.01, has_flex=True),
        "gpt-5.4-mini": Model(Prices(0.75, 4.5, 0.075), 1_024, 272_000),
        # Retired names that are served by their successors.
        "gemini-2.5-pro": _gemini(1.5, 7.5, 0.15, 1.0),
        "gemini-2.5-flash": _gemini(0.30, 2.5, 0.03, 1.0),
    }


_DECORATION = re.compile(
    r"^(.*/)?([a-z-]+\.)?(anthropic\.)|^.*/|([-@]\d{8}|-\d{4}-\d\d-\d\d)?(-v\d+(:\d+)?)?$"
)


_REGIONAL = re.compile(r"/locations/(?!global/)|^/model/(?!global\.)[a-z-]+\.anthropic\.")


def regional_multiplier(path: str) -> float:
    """Vertex's regions and Bedrock's geographic profiles cost more than their global endpoints."""
    return 1.1 if _REGIONAL.search(path) else 1.0


def base_name(model: str) -> str:
    """The id without a resource path, a Bedrock prefix or a snapshot date."""
    return _DECORATION.sub("", model)
