"""The model catalogue: capabilities from the table here, prices from genai-prices."""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from typing import Any, get_args

from warmfront.shared.catalogue import openai
from warmfront.shared.catalogue.models import COMPATIBLE, Capabilities, Model, ModelOverride, Prices
from warmfront.shared.catalogue.platforms import Platforms
from warmfront.shared.definitions.server_tools import ServerToolName
from warmfront.shared.errors import InvalidRequest, did_you_mean

Row = dict[str, Any]
DAY_SECONDS = 86_400
_DATE_SUFFIX = re.compile(r"[-@]\d{8}$|-\d{4}-\d\d-\d\d$")
_WRITE_PREMIUMS = {"cache_write_5m": 1.25, "cache_write_1h": 2.0}
"""Over the input price, on a model with markers whose write prices are not stated."""
_OPENAI_WRITE_PREMIUMS = _WRITE_PREMIUMS | {"cache_write_1h": 2.5}
_LISTED_AS = {
    "input": "input_mtok",
    "output": "output_mtok",
    "cache_read": "cache_read_mtok",
    "cache_write_5m": "cache_write_mtok",
    "cache_write_1h": "cache_write_1h_mtok",
}
_CLAUDE_SETTINGS = ("stop_sequences", "tool_choice", "parallel_tool_calls", "citations")
_GEMINI_SETTINGS = ("stop_sequences", "tool_choice", "forced_tool_choice", "seed")


def _claude(min_cache_tokens: int, **changes: Any) -> Row:
    return {
        "provider": "anthropic",
        "window": 1_000_000,
        "max_output": 128_000,
        "min_cache_tokens": min_cache_tokens,
        "markers": 4,
        "pings": True,
        "deferred_tools": True,
        "diagnostics": True,
        "settings": (*_CLAUDE_SETTINGS, "forced_tool_choice"),
        "structured_output": True,
        "server_tools": get_args(ServerToolName),
        "search_usd": 0.01,
        "sandbox_usd_per_hour": 0.05,
        "limits_server_tools": True,
        "server_passes": 11,  # Ten rounds of tools, and the pass that reads the last.
        "batch": {},
        "small_model": "claude-haiku-5-5",
        **changes,
    }


def _gemini(
    storage_usd_per_hour: float | None = None, *, batch_read: float = 1, flex_read: float = 1
) -> Row:
    """A tier lowers the price of cache reads only on the models for which Google says so."""
    return {
        "provider": "gemini",
        "window": 1_000_000,
        "max_output": 65_536,
        "min_cache_tokens": 4096,
        "top_tokens_per_second": 1_000,
        "media": {
            "count": 3_000,
            "many": 3_000,
            "image_bytes": 7_000_000,
            "refused": ["image/gif"],
        },
        "explicit_cache_min_tokens": 1024 if storage_usd_per_hour else None,
        "storage_usd_per_hour": storage_usd_per_hour,
        "settings": _GEMINI_SETTINGS,
        "structured_output": True,
        "server_tools": get_args(ServerToolName),
        "search_usd": 0.014,
        # A cancelled batch may give nothing back, so it needs a good chance to end.
        "batch": {"cache_read": batch_read, "least_seconds": 7200},
        "flex": {"cache_read": flex_read, "least_seconds": 900},
        "small_model": "gemini-3.1-flash-lite",
    }


_BOUND = _claude(512, binds_thinking=True, settings=_CLAUDE_SETTINGS)
# Later Gemini models accept these and ignore them.
_SAMPLES = {"settings": (*_GEMINI_SETTINGS, "temperature", "top_p", "top_k")}
_XHIGH = {**_gemini(), "takes_xhigh": True}
_OF_NEW_MODELS = {"anthropic": _BOUND, "gemini": _gemini(), "openai": openai.GPT}
_KNOWN: dict[str, Row] = {
    "claude-fable-5-2": _BOUND,
    "claude-fable-5-1": _BOUND,
    "claude-opus-5-6": _BOUND,
    "claude-opus-5-5": _BOUND,
    "claude-sonnet-5-6": _BOUND,
    "claude-sonnet-5-5": _BOUND,
    "claude-haiku-5-5": _claude(512, binds_thinking=True),
    "claude-opus-5": _claude(512),
    "claude-opus-4-8": _claude(1024),
    "claude-opus-4-7": _claude(2048),
    "claude-opus-4-6": _claude(4096),
    "claude-sonnet-5": _claude(1024),
    "claude-sonnet-4-6": _claude(1024),
    "claude-haiku-4-5": _claude(4096, window=200_000, max_output=64_000),
    "gemini-4-carbon": _gemini(),
    "gemini-4-argon": _gemini(),
    "gemini-4-neon": _gemini(batch_read=0.5, flex_read=0.5) | {"takes_xhigh": True},
    "gemini-4-hydrogen": _XHIGH,
    "gemini-helium": _XHIGH,
    "gemini-3.8-flash": _gemini(1.0, batch_read=0.5, flex_read=0.5),
    "gemini-3.7-flash": _gemini(1.0),
    "gemini-3.6-flash": _gemini(1.0),
    "gemini-3.5-flash-lite": _gemini(1.0),
    "gemini-3.1-flash-lite": _gemini(1.0, batch_read=0.5) | _SAMPLES,
    "gemini-3.1-pro-preview": _gemini(4.5) | _SAMPLES,
    **openai.KNOWN,
}


class Catalogue:
    """Looks models up by name. The user's overrides win, field by field."""

    def __init__(
        self,
        overrides: Mapping[str, ModelOverride] | None = None,
        clock: Callable[[], float] = time.time,
        platforms: Platforms | None = None,
    ) -> None:
        self._platforms = platforms or Platforms()
        self._overrides = dict(overrides or {})
        self._clock = clock
        self._models: dict[tuple[str, int], Model] = {}

    @property
    def names(self) -> list[str]:
        return list({**_KNOWN, **self._overrides})

    def capabilities(self, name: str) -> Capabilities:
        """All but the prices, which take half a second to load."""
        override = self._overrides.get(name, ModelOverride())
        base = _KNOWN.get(self._listed_as(name))
        if override.provider == COMPATIBLE:
            like = base or {}
            window = override.window or like.get("window")
            base = openai.compatible(window, like) if window else None
        elif base is None and override.provider:
            base = _OF_NEW_MODELS[override.provider]
        if base is None:
            unknown = override.like or name
            raise InvalidRequest(
                f"Unknown model {unknown!r}.{did_you_mean(unknown, self.names)} "
                "Describe a new model in WARMFRONT_MODELS, for example "
                f'{{"{name}": {{"like": "claude-sonnet-5-6"}}}}.'
            )
        changes = override.model_dump(exclude_unset=True, exclude={"like", "prices"})
        on_platform = {} if override.provider == COMPATIBLE else self._platforms.changes(base, name)
        return Capabilities(**{**base, **on_platform, **changes})

    def __getitem__(self, name: str) -> Model:
        # Some prices are dated, so a long-lived worker looks them up again each day.
        key = (name, int(self._clock() // DAY_SECONDS))
        if key not in self._models:
            known = self.capabilities(name)
            prices = self._prices(name, 1 + self._platforms.surcharge(known))
            prices = tuple(_with_write_prices(tier, known) for tier in prices)
            self._models[key] = Model(name=name, prices=prices, **dict(known))
        return self._models[key]

    def _listed_as(self, name: str) -> str:
        override = self._overrides.get(name)
        return _DATE_SUFFIX.sub("", override.like if override and override.like else name)

    def _prices(self, name: str, factor: float) -> tuple[Prices, ...]:
        stated = self._overrides[name].prices if name in self._overrides else None
        if isinstance(stated, Prices):
            return (stated,)
        if stated:
            return tuple(sorted(stated, key=lambda prices: prices.above_tokens))
        try:
            return _listed_prices(self._listed_as(name), self._clock(), factor)
        except LookupError:
            raise InvalidRequest(
                f"No prices are known for {name!r}. State them in WARMFRONT_MODELS."
            ) from None


def _with_write_prices(prices: Prices, model: Capabilities) -> Prices:
    premiums = _OPENAI_WRITE_PREMIUMS if model.provider == "openai" else _WRITE_PREMIUMS
    unstated = premiums.keys() - prices.model_fields_set if model.markers else ()
    return prices.model_copy(update={field: prices.input * premiums[field] for field in unstated})


def _listed_prices(name: str, now: float, factor: float) -> tuple[Prices, ...]:
    from genai_prices import Usage, calc_price

    moment = datetime.fromtimestamp(now, UTC)
    listed = vars(calc_price(Usage(), name, genai_request_timestamp=moment).model_price)

    def rate(field: str, above: int) -> float:
        price = listed[field]
        tiers = [tier.price for tier in getattr(price, "tiers", ()) if tier.start <= above]
        return factor * float(tiers[-1] if tiers else getattr(price, "base", price))

    fields = {ours: field for ours, field in _LISTED_AS.items() if listed.get(field) is not None}
    starts = {tier.start for price in listed.values() for tier in getattr(price, "tiers", ())}
    return tuple(
        Prices(above_tokens=above, **{ours: rate(field, above) for ours, field in fields.items()})
        for above in sorted({0, *starts})
    )
