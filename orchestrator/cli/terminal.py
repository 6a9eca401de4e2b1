"""All output. Text from users and models passes through here, and stays text."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any

import msgspec
from rich import box
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

if TYPE_CHECKING:
    from warmfront.orchestrator.client.results import StepResult
    from warmfront.shared.errors import Failure
    from warmfront.shared.records.messages import Citation
from warmfront.shared.records.usage import Usage

PIPED_WIDTH = 1000
TEXT_WIDTH = 78
COLOURS = {
    "succeeded": "green",
    "ok": "green",
    "failed": "red",
    "problem": "red",
    "running": "cyan",
    "waiting": "yellow",
    "warning": "yellow",
    "stopped": "yellow",
}
# Control characters, those that reorder a line, and lone surrogates.
_ACTIVE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def inert(text: str) -> str:
    """The text with each character that a terminal would obey spelled out."""
    return _ACTIVE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: str) -> str:
    return " ".join(inert(text).split())


def console(*, stderr: bool = False) -> Console:
    stream = sys.stderr if stderr else sys.stdout
    width = None if stream.isatty() else PIPED_WIDTH
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, width=width)


def say(text: str = "", end: str = "\n") -> None:
    """What was asked for, on standard output."""
    print(inert(text), end=end, flush=True)


def note(text: str = "", style: str = "") -> None:
    """Progress, advice and errors, on standard error."""
    console(stderr=True).print(Text(inert(text), style), soft_wrap=True)


def paragraph(text: str, style: str = "", *, stderr: bool = False) -> None:
    screen = console(stderr=stderr)
    screen.print(Text(inert(text), style), width=min(screen.width, TEXT_WIDTH))


def show(renderable: RenderableType) -> None:
    console().print(renderable)


def as_json(value: Any, indent: int | None = 2) -> str:
    return json.dumps(msgspec.to_builtins(value), indent=indent)


def say_json(value: Any) -> None:
    say(as_json(value))


def can_ask() -> bool:
    return sys.stdin.isatty() and sys.stderr.isatty()


def ask(prompt: str) -> str:
    print(inert(prompt), end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip()


def table(columns: Sequence[str], rows: Iterable[Sequence[str | Text]] = ()) -> Table:
    """`>` before a column's name aligns it right, and `~` lets it wrap when room is short."""
    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for name in columns:
        wraps = name.startswith("~")
        grid.add_column(
            name.lstrip(">~"),
            justify="right" if name.startswith(">") else "left",
            no_wrap=not wraps,
            overflow="fold" if wraps else "ellipsis",
        )
    for row in rows:
        grid.add_row(*(one_line(cell) if isinstance(cell, str) else cell for cell in row))
    return grid


def status(word: str) -> Text:
    return Text(word, COLOURS.get(word, "dim"))


def dollars(usd: float) -> str:
    sign = "-" if round(usd, 4) < 0 else ""
    return "<$0.0001" if 1e-8 < usd < 0.00005 else f"{sign}${abs(usd):,.4f}"


def moment(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds):%Y-%m-%d %H:%M}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def steps_table(outputs: Mapping[str, StepResult]) -> Table:
    grid = table(["~step", "status", ">uncached", ">read", ">written", ">output", ">cost"])
    for name, step in outputs.items():
        usage = step.usage
        counts = (usage.uncached, usage.cache_read, usage.cache_write, usage.output)
        cells = [f"{count:,}" for count in counts]
        grid.add_row(one_line(name), status(step.status), *cells, dollars(usage.usd))
    return grid


def usage_line(usage: Usage) -> str:
    return (
        f"{dollars(usage.usd)} for {counted(usage.calls, 'call')}, "
        f"{usage.cached_share:.0%} of input from cache"
    )


def note_failure(failure: Failure) -> None:
    hook = failure.details.get("hook")
    note(f"Blocked by hook {hook!r}: {failure.message}" if hook else failure.message, "red")


def note_sources(citations: Sequence[Citation]) -> None:
    """On standard error, so that a pipe gets the answer alone."""

    def described(one: Citation) -> str:
        pages = f"p. {'-'.join(map(str, dict.fromkeys(one.pages)))}" if one.pages else ""
        return one_line(" ".join(filter(None, [one.title, pages, one.url])))

    for number, source in enumerate(dict.fromkeys(map(described, citations)), 1):
        note(f"[{number}] {source}", "dim")
