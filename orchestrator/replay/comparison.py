"""Replays transcripts on each model and under each choice of settings."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from warmfront.orchestrator.replay.baselines import plain_usd
from warmfront.orchestrator.replay.needs import Needs
from warmfront.orchestrator.replay.player import Played, Player
from warmfront.orchestrator.replay.schedule import Scheduled
from warmfront.shared.catalogue.models import Model
from warmfront.shared.definitions.agent import Agent
from warmfront.shared.definitions.tools import ToolKind
from warmfront.shared.errors import InvalidRequest

DEFAULTS = "defaults"
ADJUSTABLE = ("context", "cache", "tool_policy")


@dataclass(frozen=True)
class Run:
    settings: str
    usd: float
    times_cheaper: float | None
    """Than the plain loop at its better lifetime."""
    savings: dict[str, float]
    """Against the plain loop at its shorter lifetime. They add up to the difference."""
    lookup_share: float
    tool_searches: int
    refused_calls: int
    cached_share: float
    usd_by_transcript: list[float]
    problems: list[str]


@dataclass(frozen=True)
class Comparison:
    model: str
    no_cache_usd: float
    plain_usd: dict[str, float]
    """By the cache's lifetime."""
    plain_usd_by_transcript: list[float]
    runs: list[Run]


def checked_settings(label: str, fields: Mapping[str, Any]) -> dict[str, Any]:
    """`fields` has dotted names, such as `context.min_tokens`."""
    nested: dict[str, Any] = {}
    for name, value in fields.items():
        *parents, last = name.split(".")
        if not parents or parents[0] not in ADJUSTABLE:
            known = ", ".join(f"{one}.*" for one in ADJUSTABLE)
            raise InvalidRequest(f"{name!r} is not a setting to replay with. They are {known}.")
        place = nested
        for parent in parents:
            place = place.setdefault(parent, {})
            if not isinstance(place, dict):
                raise InvalidRequest(f"{label}: {parent} is given twice.")
        place[last] = value
    try:
        Agent(name="replay", model="any", **nested)
    except ValidationError as error:
        problem = error.errors()[0]
        raise InvalidRequest(f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}.") from None
    return nested


def compare(
    schedule: Sequence[Scheduled],
    models: Sequence[Model],
    settings: Mapping[str, dict[str, Any]],
    *,
    kinds: dict[str, ToolKind],
    closes: bool,
    on_step: Callable[[], None],
) -> list[Comparison]:
    needs = [Needs(transcript) for transcript, _ in schedule]
    comparisons = []
    for model in models:
        short, long = (list(plain_usd(schedule, model, ttl)) for ttl in ("5m", "1h"))
        plain = {_minutes(model.lifetime("5m")): sum(short)}
        plain |= {_minutes(model.lifetime("1h")): sum(long)} if model.markers else {}
        runs = []
        for label, fields in settings.items():
            played = Player(model, fields, kinds, closes, on_step).play(schedule, needs)
            runs.append(_run(label, played, sum(short), min(plain.values())))
        uncached = sum(plain_usd(schedule, model, None))
        comparisons.append(Comparison(model.name, uncached, plain, short, runs))
    return comparisons


def _minutes(seconds: int) -> str:
    return f"{seconds // 3600}h" if seconds >= 3600 else f"{seconds // 60}m"


def _run(label: str, played: Played, short_usd: float, best_usd: float) -> Run:
    usage, tally = played.usage, played.tally
    savings = {name: usage.savings[name] for name in ("editing", "caching", "deferral")}
    # The ledger only estimates the plain loop, and here its bill is known.
    savings["other"] = short_usd - usage.usd - sum(savings.values())
    return Run(
        label,
        usage.usd,
        best_usd / usage.usd if usage.usd else None,
        savings,
        tally.lookups / max(1, tally.steps),
        tally.searches,
        tally.refused,
        usage.cached_share,
        played.usd_by_transcript,
        played.problems,
    )
