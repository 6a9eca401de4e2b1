"""The entries of OpenAI's models, and of a model on a server that speaks Chat Completions."""

from __future__ import annotations

from typing import Any

from warmfront.shared.definitions.model_settings import SAMPLING

_TOOL_SETTINGS = ("tool_choice", "forced_tool_choice", "parallel_tool_calls")

_BEFORE_5_6: dict[str, Any] = {
    "provider": "openai",
    # Their window of 400,000 keeps the rest for output, whatever a request asks for.
    "window": 272_000,
    "max_output": 128_000,
    "min_cache_tokens": 1024,
    "settings": _TOOL_SETTINGS,
    "structured_output": True,
    "top_tokens_per_second": 500,
    "media": {"count": 500, "many": 500, "total_bytes": 30_000_000, "refused": ["image/gif"]},
    "batch": {},
    "small_model": "gpt-6-luna",
}
GPT = {
    **_BEFORE_5_6,
    "window": 1_050_000,
    "markers": 4,
    # An entry is found only where the request has a breakpoint.
    "lookback": 1,
    "pings": True,
    "short_cache_seconds": 1_800,
    "long_cache_seconds": 43_200,
}
_FLEX = {"flex": {"least_seconds": 900}}
KNOWN = {
    "gpt-6.3-astra": GPT,
    "gpt-6.2-astra": GPT,
    "gpt-6.2-sol": GPT,
    "gpt-6.1-sol": GPT,
    "gpt-6.1-terra": GPT | _FLEX,
    "gpt-6-astra": GPT,
    "gpt-6-sol": GPT,
    "gpt-6-luna": GPT | _FLEX,
    "gpt-5.6-sol": GPT,
    "gpt-5.6-terra": GPT | _FLEX,
    "gpt-5.6-luna": GPT | _FLEX,
    "gpt-5.5": {**_BEFORE_5_6, "window": 1_000_000},
    "gpt-5.4": {**_BEFORE_5_6, "window": 1_050_000},
    "gpt-5.4-mini": _BEFORE_5_6,
    "gpt-5.4-nano": _BEFORE_5_6,
    "gpt-5.2": _BEFORE_5_6,
    "gpt-5.1": _BEFORE_5_6,
    "gpt-5": _BEFORE_5_6,
    "gpt-5-mini": _BEFORE_5_6,
    "gpt-5-nano": _BEFORE_5_6,
}


def compatible(window: int, like: dict[str, Any]) -> dict[str, Any]:
    """`like` is the entry of a known model that the server passes on, or is empty."""
    entry = {
        "window": window,
        # Servers refuse a prompt and an output limit that do not fit in the window together.
        "max_output": max(1, min(window // 4, like.get("max_output", window))),
        "min_cache_tokens": like.get("min_cache_tokens", 256),
        "counts_tokens": False,
        "settings": (*SAMPLING, "stop_sequences", *_TOOL_SETTINGS),
        "structured_output": True,
        "top_tokens_per_second": like.get("top_tokens_per_second", 1_000),
        "media": {"refused": ["image/gif", "image/webp"]},
    }
    # Claude caches only what is marked, behind a gateway too.
    return entry | ({"markers": like["markers"]} if like.get("provider") == "anthropic" else {})
