"""The geometry of a stacked bar chart, in percentages, so that it fits any width."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

LEAST_SLOTS = 12
"""Fewer columns than this do not stretch across the chart."""


@dataclass(frozen=True)
class Column:
    amounts: dict[str, float]
    """By series, from the bottom up."""
    tip: str
    label: str = ""
    link: str = ""
    marks: Sequence[str] = ()


class Tick(NamedTuple):
    at: float
    label: str


class Segment(NamedTuple):
    series: str
    top: float
    height: float


class Bar(NamedTuple):
    left: float
    column: Column
    segments: list[Segment]


class BarChart(NamedTuple):
    bars: list[Bar]
    slot: float
    """The width that each bar has to itself."""
    ticks: list[Tick]


def round_step(span: float, steps: int) -> float:
    """1, 2 or 5 times a power of ten, such that this many steps cover the span."""
    power = 10.0 ** math.floor(math.log10(span / steps))
    return next(n * power for n in (1, 2, 5, 10) if n * power * steps >= span * (1 - 1e-9))


def bar_chart(columns: Sequence[Column], shown: Callable[[float], str], least: float) -> BarChart:
    """The axis reaches at least `least`."""
    highest = max([least, *(sum(column.amounts.values()) for column in columns)])
    step = round_step(highest, 5)
    steps = math.ceil(highest / step - 1e-9)
    slot, bars = 100 / max(len(columns), LEAST_SLOTS), []
    for number, column in enumerate(columns):
        top, segments = 100.0, []
        for series, amount in column.amounts.items():
            if (height := 100 * amount / (steps * step)) > 0:
                top -= height
                segments.append(Segment(series, top, height))
        bars.append(Bar(number * slot, column, segments))
    ticks = [Tick(100 - 100 * n / steps, shown(n * step)) for n in range(steps + 1)]
    return BarChart(bars, slot, ticks)
