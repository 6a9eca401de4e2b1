"""Arguments and options that several commands take."""

import re
from pathlib import Path
from typing import Annotated

import typer

_DURATION_PART = re.compile(
    r"([0-9]+(?:\.[0-9]+)?)(d(?:ays?)?|h(?:ours?|rs?)?|m(?:in(?:ute)?s?)?|s(?:ec(?:ond)?s?)?)"
)
_UNIT_SECONDS = {"d": 86_400, "h": 3_600, "m": 60, "s": 1}

Json = Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")]
JobId = Annotated[str, typer.Argument(metavar="JOB", help="A job's id, or `last`.")]
File = Annotated[str, typer.Argument(metavar="FILE", help="A YAML file, or FILE.py:NAME.")]
Apps = Annotated[
    list[str] | None,
    typer.Option("--app", metavar="MODULE", help="A module with your tools. May be repeated."),
]
Inputs = Annotated[
    list[str] | None,
    typer.Option(
        "--input",
        "-i",
        metavar="NAME=VALUE",
        help="name=text, name=@file, name=@*.pdf or name:=JSON.",
    ),
]
InputsFile = Annotated[
    Path | None, typer.Option("--inputs", metavar="FILE", help="Inputs by name, in JSON or YAML.")
]
Labels = Annotated[
    list[str] | None, typer.Option("--label", metavar="NAME=VALUE", help="May be repeated.")
]
Tenant = Annotated[str | None, typer.Option(metavar="NAME", help="The customer who is charged.")]
Within = Annotated[
    str | None,
    typer.Option(metavar="TIME", help="When the result is needed, such as 8h. Waiting costs less."),
]
Wait = Annotated[
    bool, typer.Option("--wait", help="At an approval, wait for someone else to decide.")
]
Detach = Annotated[bool, typer.Option("--detach", help="Do not follow the job.")]
Origin = Annotated[
    str | None,
    typer.Option(
        "--file", metavar="FILE", help="Where the job's tools are, if not where it began."
    ),
]
Output = Annotated[
    Path | None, typer.Option("--output", "-o", metavar="FILE", help="Unset, standard output.")
]
ItemFile = Annotated[
    Path | None,
    typer.Option("--output", "-o", metavar="FILE.jsonl", help="Write maps' items as they finish."),
]
ShortForJson = Annotated[bool, typer.Option("--json", help="Short for --format json.")]
Sessions = Annotated[bool, typer.Option("--session", help="The id is a session's, not a job's.")]


def seconds_in(duration: str | None) -> float | None:
    """Of `--within`."""
    if duration is None:
        return None
    text = duration.lower().replace(" ", "")
    parts = _DURATION_PART.findall(text)
    seconds = sum(float(number) * _UNIT_SECONDS[unit[0]] for number, unit in parts)
    if _DURATION_PART.sub("", text) or not 0 < seconds <= 365 * _UNIT_SECONDS["d"]:
        problem = f"write a time with its unit, such as 8h, 90m or 1d12h, up to 365d: {duration!r}"
        raise typer.BadParameter(problem, param_hint="--within")
    return seconds


def pairs_in(assignments: list[str] | None, option: str) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for assignment in assignments or ():
        name, _, value = assignment.partition("=")
        if not (name and value) or name in pairs:
            problem = f"write NAME=VALUE, with each name once: {assignment!r}"
            raise typer.BadParameter(problem, param_hint=option)
        pairs[name] = value
    return pairs
