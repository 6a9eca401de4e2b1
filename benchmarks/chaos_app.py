"""The agents and functions of chaos.py, which its workers load, and the model that answers them."""

from __future__ import annotations

import asyncio
import os
import random
import re
import threading
import time
from collections import Counter
from pathlib import Path

from warmfront import Agent, Budget, CachePolicy, Loop, Pipeline, Step, Tenant, tool
from warmfront.simulator import Fault, Request, ToolCall

RUN_CAP_USD = 0.01
TENANT_CAP_USD = 0.1
TENANT = Tenant("capped", Budget(usd_per_hour=TENANT_CAP_USD))
FAULT_RATE = 0.06
FAULTS = (
    Fault.rate_limit(0.2),
    Fault.overloaded(),
    Fault.server_error(),
    Fault.mid_stream_error(),
    Fault.early_close(),
    Fault.stall(1),
    Fault.disconnect(),
)


@tool(idempotent=True)
def look_up(account: str) -> str:
    """What the account owes."""
    time.sleep(0.2)
    return f"{account} owes 5"


@tool
def charge(account: str) -> str:
    """Take the payment. It must never be taken twice."""
    with Path(os.environ["CHAOS_FOLDER"], "charges").open("a") as charges:
        charges.write(f"{account}\n")
    time.sleep(0.2)
    return f"{account} paid 5"


CLERK = Agent(
    name="clerk",
    model="claude-sonnet-5-6",
    instructions="Look the account up, and take what it owes. " * 80,
    tools=[look_up, charge],
    max_tokens=200,
    budget=Budget.unlimited(),
    cache=CachePolicy(keep_alive=False),
)
GREEDY = CLERK.replace(name="greedy", role="Never stop.", budget=Budget(usd_per_run=RUN_CAP_USD))
DESK = Pipeline(
    name="desk",
    steps=[
        Step("each", agent=CLERK, task="Bill {{case}}/{{item}}", map_over="parts"),
        Step("sum", agent=CLERK, task="Given {{each}}: Bill {{case}}/sum", needs=["each"]),
    ],
)

# With no cache to lose, every round is cheaper in a batch.
NIGHT_CLERK = CLERK.replace(name="night clerk", cache=CachePolicy(enabled=False))
NIGHTLY = Pipeline(
    name="nightly",
    steps=[Step("each", agent=NIGHT_CLERK, task="Bill {{case}}/{{item}}", map_over="parts")],
)


def load(case: str) -> list[dict]:
    time.sleep(0.2)
    return [{"account": f"{case}/line{n}", "due": n != 1} for n in range(3)]


def collect(item: dict) -> str:
    return charge(item["account"])


def is_paid(collect: list[str | None]) -> bool:
    return any(collect)


async def count(count: int = 0) -> int:
    await asyncio.sleep(0.2)
    return count + 1


def record(case: str, collect: list | None, dun: str | None, chase: dict | None) -> str:
    """Runs however the rest has ended."""
    Path(os.environ["CHAOS_FOLDER"], f"{case}.recorded").touch()
    return f"{[bool(paid) for paid in collect or ()]} {dun} {chase and chase['remind']}"


WORKFLOW = Pipeline(
    name="workflow",
    steps=[
        Step("load", function=load, idempotent=True),
        Step("collect", function=collect, map_over="load", needs=["load"], when={"item.due": True}),
        Step(
            "dun", agent=CLERK, task="Bill {{case}}/dun", needs=["load"], when={"load.0.due": False}
        ),
        Loop(
            "chase",
            steps=[
                Step("count", function=count, idempotent=True),
                Step("remind", agent=CLERK, task="Bill {{case}}/round{{count}}"),
            ],
            until={"count": 2},
            needs=["collect"],
            when=is_paid,
        ),
        Step("record", function=record, needs=["dun", "chase"], barrier="always", idempotent=True),
    ],
)


class Model:
    """Its answer shows what it was given, so a lost, repeated or reordered message changes it."""

    def __init__(self, seed: int) -> None:
        self.faults = 0
        self._seed, self._losses = seed, random.Random(seed)
        self._attempts: Counter[tuple[str, int]] = Counter()
        self._lock = threading.Lock()

    def __call__(self, request: Request) -> Fault | str | list[ToolCall]:
        *earlier, account = re.findall(r"Bill (case\d+/\w+)", request.text)
        if fault := self._fault(account, request.step):
            return fault
        results = request.tool_results
        if not results:
            return [ToolCall(name, {"account": account}) for name in ("look_up", "charge")]
        if "Never stop." in request.text:
            return [ToolCall("look_up", {"account": f"{account}-{request.step}"})]
        if results[0].text != f"{account} owes 5":
            return [ToolCall("look_up", {"account": account})]
        upstream = re.findall(r"<[abc]>", request.text)
        parts = [name.partition("/")[2] for name in [*earlier, account]]
        return f"{''.join(upstream)}<{','.join(parts)}>"

    def meddle_with_batches(self, moment: str) -> None:
        """A slow answer lets a blow land around a creation or a collection. Some are lost."""
        if moment in ("created", "collected"):
            time.sleep(0.3)
            if self._losses.random() < 2 * FAULT_RATE:
                self.faults += 1
                raise ConnectionError

    def _fault(self, account: str, step: int) -> Fault | None:
        with self._lock:
            self._attempts[account, step] += 1
            chance = random.Random(f"{self._seed} {account} {step} {self._attempts[account, step]}")
            if chance.random() >= FAULT_RATE:
                return None
            self.faults += 1
            return chance.choice(FAULTS)
