"""How long work takes live, and so how long it can wait."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple

from warmfront.shared.catalogue.models import Model
from warmfront.shared.definitions.agent import Agent
from warmfront.shared.definitions.pacing import RateLimit
from warmfront.shared.records.batches import Due, Schedule
from warmfront.shared.tiers.prices import Work

TOOL_ROUNDS = 4
"""The calls that an agent with tools is taken to make, until it has a record."""
FIRST_TOKEN_SECONDS, TOKENS_PER_SECOND = 2.0, 60.0
SAFETY = 1.5
MARGIN_SHARE, LEAST_MARGIN_SECONDS, MOST_MARGIN_SECONDS = 0.1, 120.0, 7200.0
FLEX_CALL_SECONDS = 300.0
"""Google's target is 1 to 15 minutes."""
CANCELLING_SECONDS = 600.0
"""A cancelled batch lets the requests that have begun finish."""


class Speed(NamedTuple):
    """Of live calls, in seconds."""

    each: float
    model: str
    apart: Mapping[str, float]
    """By model, what its rate limit leaves between two."""

    def slack(self, due: Due, now: float, runs: int, rounds: int, schedule: Schedule) -> Slack:
        """With so many runs of a step left, and all that follows it."""
        in_a_row = math.ceil(runs / schedule.width) * rounds
        step = max(in_a_row * self.each, runs * rounds * self.apart[self.model])
        paced = sum(calls * self.apart.get(model, 0) for model, calls in schedule.other_calls)
        return slack(due, now, step + max(schedule.later_calls * self.each, paced), in_a_row)


class Slack(NamedTuple):
    """How much longer the calls can wait, in seconds."""

    flex: float
    batch: float
    """Until a batch has to be cancelled."""
    flex_share: float
    """How much of the step flex would get through in that time."""


def rounds_of(agent: Agent) -> int:
    if not (agent.tools or agent.mcp_servers or agent.delegates):
        return 1
    return min(agent.max_steps, TOOL_ROUNDS) + max(map(rounds_of, agent.delegates), default=0)


def speed(
    model: Model,
    work: Work,
    measured: float,
    learned: Mapping[str, float],
    stated: Mapping[str, RateLimit],
) -> Speed:
    """`measured` is the model's mean seconds a call, and `learned` its limits by unit, a minute.

    The calls of other steps are taken to be of this one's size.
    """
    limits = {name: limit.by_unit for name, limit in stated.items()}
    limits[model.name] = {**learned, **limits.get(model.name, {})}
    counted = work.fresh if model.provider == "anthropic" else work.prompt  # Claude's skips reads.
    use = {"requests": 1, "input_tokens": counted, "output_tokens": work.output}
    use["tokens"] = counted + work.output
    apart = {
        name: max((60 * use[unit] / limit for unit, limit in by_unit.items() if limit), default=0)
        for name, by_unit in limits.items()
    }
    each = max(measured, FIRST_TOKEN_SECONDS + work.output / TOKENS_PER_SECOND)
    return Speed(each, model.name, apart)


def slack(due: Due, now: float, live_seconds: float, in_a_row: float) -> Slack:
    """`live_seconds` is for all that is left, and `in_a_row` counts the step's own calls."""
    margin = min(max(due.seconds * MARGIN_SHARE, LEAST_MARGIN_SECONDS), MOST_MARGIN_SECONDS)
    left = due.at - now
    spare = left - margin - live_seconds * SAFETY
    # When live calls would miss the due time, only a batch can meet it.
    batch = left / 2 if live_seconds > left else spare - CANCELLING_SECONDS
    return Slack(spare, batch, min(1, max(0, spare) / (max(1, in_a_row) * FLEX_CALL_SECONDS)))
