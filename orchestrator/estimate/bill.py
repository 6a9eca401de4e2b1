"""Prices each step as a worker would, with the same choice of tier."""

from __future__ import annotations

import math
import os
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

from warmfront.orchestrator.client.submission import checked
from warmfront.orchestrator.estimate.request import CheckedEstimateOptions, as_pipeline
from warmfront.orchestrator.estimate.results import Estimate, StepEstimate
from warmfront.orchestrator.estimate.sizes import Sizer
from warmfront.orchestrator.graph import templates
from warmfront.orchestrator.graph.order import Graph
from warmfront.orchestrator.graph.outlook import ASSUMED_ITEMS, Outlook
from warmfront.shared.catalogue import Catalogue
from warmfront.shared.catalogue.platforms import Platforms
from warmfront.shared.definitions.agent import Agent
from warmfront.shared.definitions.pipeline import Debate, Pipeline
from warmfront.shared.errors import InvalidRequest, did_you_mean
from warmfront.shared.records.batches import Due
from warmfront.shared.settings import Settings
from warmfront.shared.store import Store
from warmfront.shared.store.tier_stats import Learned
from warmfront.shared.text import CHARS_PER_TOKEN
from warmfront.shared.tiers import prices, timing
from warmfront.shared.tiers.choice import EXPLANATIONS, Choice, choose
from warmfront.shared.tiers.prices import Work

DEFAULT_DUE_SECONDS = 24 * 3600.0
TOOL_CALL_TOKENS, TOOL_RESULT_TOKENS = 100, 1000
TYPICAL_HIT_RATE = 0.85
"""For the bill. The choice of a tier goes by a more cautious one."""


def estimate(
    definition: Agent | Pipeline,
    given: Mapping[str, Any] | str | None,
    options: Mapping[str, Any],
    settings: Settings,
    store: Store | None = None,
) -> Estimate:
    """With a store, it goes by what earlier calls have shown."""

    @cache
    def learned(agent: str, model: str) -> Learned:
        return store.tier_stats.learned(agent, model) if store else Learned()

    valid, clock = checked(CheckedEstimateOptions, options), store.clock if store else time.time
    catalogue = Catalogue(settings.models, clock, Platforms.of(settings, os.environ))
    return Estimator(
        *as_pipeline(definition, given), valid, settings, catalogue, learned
    ).estimate()


@dataclass
class Estimator:
    pipeline: Pipeline
    inputs: Mapping[str, Any]
    options: CheckedEstimateOptions
    settings: Settings
    catalogue: Catalogue
    learned: Callable[[str, str], Learned]
    """By agent and model."""
    _assumed: dict[str, None] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._graph, options = Graph(self.pipeline), self.options
        stated = options.output_tokens if isinstance(options.output_tokens, dict) else {}
        for name in {*stated, *options.items} - self._graph.steps.keys():
            raise InvalidRequest(
                f"There is no step {name!r}.{did_you_mean(name, self._graph.steps)}"
            )
        self._outlook = Outlook(self._graph, self._length_of, options.items)
        self._sizer = Sizer(self.pipeline, self._graph, self._outlook, self.inputs, self._answer)
        asked = options.finish_within_seconds or DEFAULT_DUE_SECONDS
        seconds = min(asked, self.pipeline.timeout_seconds or math.inf)
        if seconds < asked:
            self._assume("The pipeline's time-out is shorter, and so is its due time.")
        self._due = Due(seconds, seconds)
        self._prefixes = Counter[tuple[str, str]]()
        for name, step in self._graph.steps.items():
            for agent in step.cast:
                self._prefixes[agent.model, agent.instructions] += self._outlook.extents[name].runs

    def estimate(self) -> Estimate:
        self._assume(f"A token is {CHARS_PER_TOKEN} characters, and no call fails or is corrected.")
        named = (name for wave in self._graph.waves for name in wave)
        steps = {name: self._step(name) for name in named if self._graph.steps[name].cast}
        now = sum(step.usd_now for step in steps.values())
        later = sum(step.usd_by_due for step in steps.values())
        return Estimate(now, later, self._due.seconds, steps, list(self._assumed))

    def _assume(self, text: str) -> None:
        self._assumed[text] = None

    def _length_of(self, path: str) -> int:
        return len(templates.follow(self.inputs[templates.root_of(path)], path))

    def _answer(self, name: str) -> float:
        stated, cast = self.options.output_tokens, self._graph.steps[name].cast
        stated = stated.get(name) if isinstance(stated, dict) else stated
        if stated is not None:
            self._assume(f"An answer of {name} has {stated:,} tokens, thinking included.")
            return stated
        seen = self.learned(cast[0].name, cast[0].model).output_tokens if cast else 0
        tokens = min([seen or prices.ASSUMED_OUTPUT_TOKENS, *(agent.max_tokens for agent in cast)])
        source = "as its agent's have had" if seen else "which is a guess"
        self._assume(f"An answer of {name} has {tokens:,.0f} tokens, {source}.")
        return tokens

    def _step(self, name: str) -> StepEstimate:
        step, extent = self._graph.steps[name], self._outlook.extents[name]
        if extent.is_guessed:
            self._assume(f"{name} maps over {ASSUMED_ITEMS} items, which is a guess.")
        if extent.repeats > 1:
            self._assume(f"{name} runs in all {extent.repeats} rounds of its loop.")
        if getattr(step, "cheaper_model", None):
            self._assume(f"No item of {name} moves to its cheaper model.")
        if step.when:
            self._assume(f"The condition of {name} holds.")
        calls = tokens_in = tokens_out = now = later = 0.0
        first = None
        for agent, work, count in self._calls(name):
            choice, live, chosen = self._priced(name, agent, work)
            first, calls = first or choice, calls + count
            tokens_in, tokens_out = (
                tokens_in + work.prompt * count,
                tokens_out + work.output * count,
            )
            now, later = now + live * count, later + chosen * count
        assert first
        counts = round(calls), round(tokens_in), round(tokens_out)
        return StepEstimate(*counts, now, later, first.tier, EXPLANATIONS[first.reason])

    def _calls(self, name: str) -> Iterator[tuple[Agent, Work, float]]:
        """Each kind of call that the step makes, and how many of it."""
        step, extent = self._graph.steps[name], self._outlook.extents[name]
        answer, is_debate = self._answer(name), isinstance(step, Debate)
        for agent in step.cast:
            shared, own = self._sizer.size(name, agent)
            is_judge = isinstance(step, Debate) and agent is step.judge
            runs = (1 if is_judge else step.rounds) if isinstance(step, Debate) else extent.runs
            # On average, a debater has heard half of the debate, and a loop is half done.
            own += answer * (extent.runs - 1) * is_debate / (1 if is_judge else 2)
            history = (own + answer) * (extent.repeats - 1) / 2
            rounds = timing.rounds_of(agent)
            if rounds > 1:
                rounds = math.ceil(self.learned(agent.name, agent.model).rounds) or rounds
                self._assume(
                    f"A run of {agent.name} makes {rounds} calls, and each round of tools adds "
                    f"{TOOL_RESULT_TOKENS:,} tokens."
                )
            readers = max(1, runs, self._prefixes[agent.model, agent.instructions] * (runs == 1))
            work = Work(shared, own, answer, history, readers, history_is_warm=bool(history))
            for done in range(rounds):
                output = answer if done == rounds - 1 else TOOL_CALL_TOKENS
                yield agent, replace(work, output=output), runs * extent.repeats
                work = replace(work, history=work.history + work.fresh, history_is_warm=True)
                work = replace(work, fresh=output + TOOL_RESULT_TOKENS, shared_is_warm=True)

    def _priced(self, name: str, agent: Agent, work: Work) -> tuple[Choice, float, float]:
        """The tier for the due time, and one call's dollars live and in that tier."""
        model, schedule = self.catalogue[agent.model], self._outlook.schedule(name)
        learned, stated = self.learned(agent.name, agent.model), self.options.batch_hit_rate
        speed = timing.speed(model, work, learned.call_seconds, {}, self.settings.rate_limits)
        runs = self._outlook.extents[name].runs
        slack = speed.slack(self._due, 0, runs, schedule.rounds, schedule)
        cautious = prices.batch_hit_rate(learned.hits, learned.lookups)
        quoted = prices.quote(model, agent.cache, work, cautious)
        is_plain = not (agent.server_tools or agent.settings.extra_headers)
        choice = choose(model, quoted, slack, {} if is_plain else {"batch": "request"})
        if agent.server_tools or agent.mcp_servers:
            self._assume(f"What the server tools and MCP servers of {agent.name} add is left out.")
        usd = quoted.usd[choice.tier]
        if choice.tier == "flex":
            usd += (quoted.usd["live"] - usd) * (1 - slack.flex_share)
            self._assume("A flex call takes 5 minutes. What it does not get through is sent live.")
        if choice.tier == "batch":
            self._assume("Each batch ends in time. What does not is sent live, at the full price.")
        if choice.tier == "batch" and quoted.batch_ttl:
            likely = prices.batch_hit_rate(learned.hits, learned.lookups, TYPICAL_HIT_RATE)
            rate = likely if stated is None else stated
            self._assume(f"{rate:.0%} of the calls to {model.name} in a batch find the cache.")
            usd = prices.batch_usd(model, agent.cache, work, rate, always_marked=True)[0]
        return choice, quoted.usd["live"], usd
