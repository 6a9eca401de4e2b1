"""A made-up company's data, the same on every run, and the tools that serve it."""

from __future__ import annotations

import random
from collections.abc import Iterable

from warmfront.shared.definitions.tools import tool

TICKER = "DEMO"
PEERS = 100
_HEADLINES = (
    "A car maker chooses the company's sensors for its next platform",
    "A distributor reports slower orders for industrial parts",
    "The second factory passes a customer's audit",
    "A rival cuts the price of its older sensors",
    "A broker raises its estimate of next year's margin",
    "Export rules for test equipment come under review",
    "The company extends its credit line by three years",
)
_SOURCES = ("filing", "company statement", "trade press", "broker's note", "rumour")


def _table(header: str, rows: Iterable[Iterable[object]]) -> str:
    return "\n".join([header, *(" | ".join(map(str, row)) for row in rows)])


def _draw(topic: str, ticker: str) -> random.Random:
    if ticker.upper() != TICKER:
        raise ValueError(f"There is data only for {TICKER}.")
    return random.Random(topic)


@tool(read_only=True, idempotent=True)
def price_history(ticker: str) -> str:
    """Daily prices and volume for the last 90 trading days."""
    draw, rows = _draw("prices", ticker), []
    for day in range(-89, 1):
        close = 84 + day * 0.14 + draw.uniform(-1.2, 1.2)
        prices = (close + draw.uniform(0, 1.4), close - draw.uniform(0, 1.4), close)
        rows.append((day, *(f"{price:.2f}" for price in prices), draw.randrange(1800, 4200)))
    return _table("day | high | low | close | volume in thousands", rows)


@tool(read_only=True, idempotent=True)
def financials(ticker: str) -> str:
    """Accounts for the last twelve quarters, in millions of dollars."""
    draw = _draw("accounts", ticker)
    shares = {"sales": 1, "gross profit": 0.54, "operating profit": 0.22, "cash flow": 0.24}
    shares |= {"capital spending": 0.09, "pay in shares": 0.03, "receivables": 0.6, "debt": 0.8}
    rows = []
    for quarter in range(-11, 1):
        sales = 610 * 1.04**quarter
        lines = {**shares, "inventory": 0.75 + quarter * 0.015}
        for name, share in lines.items():
            rows.append((quarter, name, f"{sales * share * draw.uniform(0.98, 1.02):.1f}"))
    return _table("quarter | line | amount", rows)


@tool(read_only=True, idempotent=True)
def headlines(ticker: str) -> str:
    """News of the last 90 trading days, with the price's move on each day."""
    draw = _draw("news", ticker)
    rows = (
        (day, draw.choice(_SOURCES), draw.choice(_HEADLINES), f"{draw.uniform(-2, 2):+.1f}%")
        for day in range(-88, 1, 2)
    )
    return _table("day | source | headline | move", rows)


@tool(read_only=True, idempotent=True)
def crowd(ticker: str) -> str:
    """Daily mentions, their tone from -1 to 1, short interest and the ratio of puts to calls."""
    draw = _draw("crowd", ticker)
    rows = (
        (
            day,
            900 + day * 6 + draw.randrange(120),
            f"{0.5 + day * 0.004 + draw.uniform(-0.1, 0.1):+.2f}",
            f"{2.4 - day * 0.02:.1f}%",
            f"{draw.uniform(0.6, 0.9):.2f}",
        )
        for day in range(-89, 1)
    )
    return _table("day | mentions | tone | short interest | puts to calls", rows)


def briefing(peers: int = PEERS) -> str:
    """What every agent is shown: the company, the book and the industry."""
    draw = _draw("peers", TICKER)
    rows = (
        (
            f"PEER{number:03}",
            f"value ${draw.uniform(1, 60):.1f}bn",
            f"growth {draw.uniform(-6, 24):+.1f}%",
            f"gross margin {draw.uniform(32, 66):.0f}%",
            f"{draw.uniform(12, 44):.0f} times earnings",
            f"six months {draw.uniform(-25, 35):+.0f}%",
        )
        for number in range(1, peers + 1)
    )
    return (
        f"{TICKER} makes sensors for cars and factories. It trades near $84, at 27 times earnings, "
        "and reports in eight trading days. The portfolio is worth $200 million, holds none of it, "
        f"and has 14% in its industry.\n\n{_table('The industry:', rows)}"
    )
