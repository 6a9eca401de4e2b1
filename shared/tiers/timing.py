"""How long work takes live, and so how long it can wait."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple

from warmfront.shared.catalogue.models import Model
from warmfront.shared.definitions.agent import Agent
from warmfront.shared.records.batches import Due, Schedule
from warmfront.shared.tiers.prices import Work

TOOL_ROUNDS = 4
"""The calls that an agent with tools is taken to make, until it has a record."""
FIRST_TOKEN_SECONDS, TOKENS_PER_SECOND = 2.0, 60.0
SAFETY = 1.5
MARGIN_SHARE, LEAST_MARGIN_SECONDS, MOST_MARGIN_SECONDS = 0.1, 120.0, 7200.0
CANCELLING_SECONDS = 600.0
"""A cancelled batch lets the requests that have begun finish."""


class Speed(NamedTuple):
    """Of live calls, in seconds."""

    each: float
    apart: float
    """What the rate limit leaves between two."""

    def seconds_for(self, runs: int, rounds: int, schedule: Schedule) -> float:
        """For so many runs of a step, and for all that follows it."""
        step = max(math.ceil(runs / schedule.width) * self.each, runs * self.apart) * rounds
        return step + schedule.later_calls * self.each


class Slack(NamedTuple):
    """How much longer the calls can wait, in seconds."""

    flex: float
    batch: float
    """Until a batch has to be cancelled."""
    is_short: bool = False
    """Whether live calls would miss the due time, so that only a batch can meet it."""


def rounds_of(agent: Agent) -> int:
    if not (agent.tools or agent.mcp_servers or agent.delegates):
        return 1
    return min(agent.max_steps, TOOL_ROUNDS) + max(map(rounds_of, agent.delegates), default=0)


def speed(model: Model, work: Work, measured: float, limits: Mapping[str, float]) -> Speed:
    """`measured` is the model's mean seconds a call, and `limits` are by unit, for a minute."""
    counted = work.fresh if model.provider == "anthropic" else work.prompt  # Claude's skips reads.
    use = {"requests": 1, "input_tokens": counted, "output_tokens": work.output}
    use["tokens"] = counted + work.output
    apart = max((60 * use[unit] / limit for unit, limit in limits.items() if limit), default=0)
    return Speed(max(measured, FIRST_TOKEN_SECONDS + work.output / TOKENS_PER_SECOND), apart)


def slack(due: Due, now: float, live_seconds: float) -> Slack:
    """`live_seconds` is what all that is left would take, if it were sent now."""
    margin = min(max(due.seconds * MARGIN_SHARE, LEAST_MARGIN_SECONDS), MOST_MARGIN_SECONDS)
    left = due.at - now
    spare = left - margin - live_seconds * SAFETY
    if live_seconds > left:
        return Slack(spare, left / 2, is_short=True)
    return Slack(spare, spare - CANCELLING_SECONDS)
