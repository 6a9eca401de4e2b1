"""The pipeline: four analysts, a bull and a bear, a trader and a portfolio manager."""

from __future__ import annotations

from importlib import resources

from warmfront.orchestrator.demo import market
from warmfront.shared.catalogue.models import Model
from warmfront.shared.definitions.agent import Agent
from warmfront.shared.definitions.budget import Budget
from warmfront.shared.definitions.pipeline import Pipeline, Step
from warmfront.shared.definitions.policies import CachePolicy

ANALYSTS = {
    "prices": market.price_history,
    "accounts": market.financials,
    "news": market.headlines,
    "sentiment": market.crowd,
}
LEAST_WINDOW = 8_192
ROOMY_WINDOW = 16_384
"""In full, the last prompts have about 10,000 tokens. A smaller window gets a shorter study."""
FEW_PEERS = 5


def inputs(model: Model) -> dict[str, str]:
    peers = market.PEERS if model.window >= ROOMY_WINDOW else FEW_PEERS
    return {"ticker": market.TICKER, "briefing": market.briefing(peers)}


def desk(model: Model, cache: CachePolicy, cap_usd: float | None = None) -> Pipeline:
    handbook = (resources.files(__package__) / "handbook.md").read_text("utf-8")
    is_roomy = model.window >= ROOMY_WINDOW

    def step(name: str, task: str, needs: list[str]) -> Step:
        agent = Agent(
            name=name,
            model=model.name,
            instructions=handbook,
            role=f"Your seat on the desk: {name}." + ("" if is_roomy else " Use under 150 words."),
            # Tools open the prompt, so agents share a prefix only if they have the same ones.
            tools=tuple(ANALYSTS.values()),
            max_steps=6,
            max_tokens=6_000 if is_roomy else 1_024,
            cache=cache,
        )
        return Step(name, agent=agent, task=task, needs=needs)

    reports = list(ANALYSTS)
    steps = [
        *(
            step(name, f"Call {tool.name} for {{{{ticker}}}}, then write your report.", [])
            for name, tool in ANALYSTS.items()
        ),
        step("bull", "From the reports, make the case for buying {{ticker}}.", reports),
        step("bear", "From the reports, make the case against buying {{ticker}}.", reports),
        step("trader", "Weigh the two cases and propose an order.", [*reports, "bull", "bear"]),
        step("manager", "Decide on {{trader}}.", [*reports, "bull", "bear", "trader"]),
    ]
    budget = Budget(usd_per_run=cap_usd)
    return Pipeline(name="stock-desk", brief="{{briefing}}", steps=tuple(steps), budget=budget)
