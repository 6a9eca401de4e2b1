"""The bills as a bar chart, in one SVG file that needs nothing else."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

from jinja2 import Template

from warmfront.orchestrator.replay.comparison import Comparison
from warmfront.shared.text import shorten

LABEL_CHARS = 44


def bills(comparison: Comparison) -> Iterator[tuple[str, float]]:
    yield from ((f"Plain cached loop, {ttl}", usd) for ttl, usd in comparison.plain_usd.items())
    yield from ((f"Warmfront, {run.settings}", run.usd) for run in comparison.runs)


def chart(comparisons: Sequence[Comparison], caption: str) -> str:
    """The bill with no cache is only stated, since its bar would dwarf the others."""
    groups = [
        (one, [(shorten(" ".join(label.split()), LABEL_CHARS), usd) for label, usd in bills(one)])
        for one in comparisons
    ]
    highest = max(usd for _, bars in groups for _, usd in bars) or 1.0
    template = Template(Path(__file__).with_name("chart.svg").read_text("utf-8"), autoescape=True)
    return str(template.render(groups=groups, highest=highest, caption=caption))
