"""Numbers and times as people read them. Each is a filter in the templates."""

from __future__ import annotations

import json
import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

NOTHING = "\N{EN DASH}"
_UNITS = ((86_400, "d"), (3_600, "h"), (60, "min"), (1, "s"))


def usd(amount: float) -> str:
    """Cents from a dollar up, and four places below it, where most calls are."""
    size, sign = abs(amount), "\N{MINUS SIGN}" if amount < 0 else ""
    if 0 < size < 0.00005:
        return f"{sign}<$0.0001"
    return f"{sign}${size:,.{4 if 0 < size < 0.99995 else 2}f}"


def round_usd(amount: float) -> str:
    """For a round figure, such as a cap or a tick."""
    whole, _, fraction = f"{amount:,.8f}".rstrip("0").partition(".")
    return f"${whole}.{fraction:0<2}" if fraction else f"${whole}"


def count(number: float) -> str:
    return f"{number:,.0f}"


def compact(number: float) -> str:
    """Three significant digits: 950, 12.3K, 1.05M."""
    rounded = float(f"{number:.3g}")
    for size, suffix in ((1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "K")):
        if rounded >= size:
            return f"{rounded / size:g}{suffix}"
    return count(number)


def plural(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def percent(share: float) -> str:
    """Neither "all" nor "none" comes of rounding."""
    if 0 < share < 0.005:
        return "<1%"
    return ">99%" if 0.995 <= share < 1 else f"{share:.0%}"


def duration(seconds: float) -> str:
    if seconds < 0.9995:
        return f"{max(0.0, seconds) * 1000:.0f} ms"
    if seconds < 59.95:
        return f"{round(seconds, 1):g} s"
    left, parts = round(seconds), []
    for size, unit in [one for one in _UNITS if one[0] <= round(seconds)][:2]:
        whole, left = divmod(left, size)
        parts += [f"{whole} {unit}"] if whole else []
    return " ".join(parts)


def ago(moment: float) -> str:
    seconds = time.time() - moment
    for size, unit in _UNITS[:-1]:
        if seconds >= size:
            return f"{seconds // size:.0f} {unit} ago"
    return "just now"


def utc(moment: float, pattern: str = "%Y-%m-%d %H:%M:%S UTC") -> str:
    return format(datetime.fromtimestamp(moment, UTC), pattern)


def phrase(name: str) -> str:
    return " ".join("TTL" if word == "ttl" else word for word in name.split("_"))


def words(name: str) -> str:
    text = phrase(name)
    return text[:1].upper() + text[1:]


def as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, indent=2, default=repr)


FILTERS: dict[str, Callable[..., str]] = {
    function.__name__: function
    for function in (
        *(usd, round_usd, count, compact, plural, percent),
        *(duration, ago, utc, phrase, words, as_json),
    )
}
