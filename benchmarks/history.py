"""A small and a large stored history, for timing the programs that read it.

The map, the session and one task for each tenant are real runs on the simulator. The other jobs
and sessions are copies of the records that lists read, without logs of their own.
"""

from __future__ import annotations

import argparse
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median
from typing import NamedTuple

from msgspec import structs
from rig import forget_own_settings

from warmfront import Agent, Budget, Client, Pipeline, Step, Tenant, tool
from warmfront.shared.store.connection import pack
from warmfront.shared.store.jobs import index_names
from warmfront.shared.store.keys import key
from warmfront.shared.store.mover import PRESSED_SECONDS
from warmfront.simulator import Simulator, ToolCall

SESSION = "long"
TENANT = "tenant-1"
LABEL = "env=prod"


class Size(NamedTuple):
    jobs: int
    tenants: int
    items: int
    calls: int

    def __str__(self) -> str:
        return (
            f"{self.jobs:,} jobs and as many sessions, {self.tenants:,} tenants, "
            f"a map of {self.items:,} items, a session of {self.calls:,} calls"
        )


SIZES = {"small": Size(100, 10, 100, 10), "large": Size(100_000, 1_000, 10_000, 1_000)}


@tool
def count(number: int) -> str:
    """Count."""
    return f"Counted {number}."


def histories(description: str | None) -> Iterator[tuple[str, Path, str]]:
    """Each size's name, folder and map job, with `WARMFRONT_HOME` set to that folder."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--keep", type=Path, help="make the histories here once, and reuse them")
    kept = parser.parse_args().keep
    forget_own_settings()
    with tempfile.TemporaryDirectory() as temporary:
        for name, size in SIZES.items():
            home = Path(kept or temporary).resolve() / name
            os.environ["WARMFRONT_HOME"] = str(home)
            if not (job := home / "map-job").exists():
                job.write_text(_fill(size))
            yield name, home, job.read_text()


def _fill(size: Size) -> str:
    def script(request):
        goes_on = "count" in request.tools and request.step < size.calls - 1
        return ToolCall("count", {"number": request.step}) if goes_on else "It is about billing."

    agent = Agent(name="sorter", model="claude-haiku-5-5", budget=Budget.unlimited())
    step = Step("sort", agent=agent, task="Sort {{item.text}}", map_over="documents")
    with Simulator(script, keep_requests=False) as simulator:
        os.environ.update(simulator.env())
        with Client() as client:
            tenants = [Tenant(f"tenant-{n}", Budget(usd_per_day=5)) for n in range(size.tenants)]
            tasks = [client.run(agent, "Sort this.", tenant=tenant) for tenant in tenants]
            for task in tasks:
                task.result()
            chat = client.session(agent.replace(tools=[count], max_steps=size.calls), id=SESSION)
            chat.send("Count.").result()
            chat.close()
            mapped = client.submit(
                Pipeline(name="nightly", steps=[step]), {"documents": documents(size.items)}
            )
            mapped.result()
    with Client() as client:  # With no worker, which would move the originals away.
        for subject in (f"job:{tasks[0].id}", f"session:{SESSION}"):
            client.store.history.restore(subject)
        _copy_records(client, tasks[0].id, size)
        time.sleep(PRESSED_SECONDS["session"])
        client.run_due()  # The oldest move to the archive, as they would have on the way.
    return mapped.id


def documents(number: int) -> list[dict[str, str]]:
    return [{"id": str(n), "text": f"Order {n}: I was charged twice."} for n in range(number)]


def _copy_records(client: Client, job: str, size: Size) -> None:
    record, redis = client.store.jobs.get(job), client.store.db.client
    batch = redis.pipeline(transaction=False)
    for n in range(size.jobs - client.store.jobs.count()):
        spec = structs.replace(
            record.spec,
            id=f"{n:020x}",
            tenant=f"tenant-{n % size.tenants}",
            labels={"env": "prod" if n % 10 else "test"},
        )
        batch.copy(key("job", job), key("job", spec.id))
        indexes = ["all", *index_names(spec.tenant, spec.labels)]
        batch.hset(key("job", spec.id), mapping={"spec": pack(spec), "indexes": pack(indexes)})
        batch.copy(key("ledger", f"job:{job}"), key("ledger", f"job:{spec.id}"))
        batch.copy(key("session", SESSION), key("session", spec.id))
        for index in [*indexes, "status=succeeded", "sessions"]:
            batch.zadd(key("index", index), {spec.id: int(record.created_at - n) * 1000})
        if len(batch) > 10_000:
            batch.execute()
    batch.execute()


def median_seconds(action: Callable[[], object], repeats: int) -> float:
    def timed() -> float:
        began = time.perf_counter()
        action()
        return time.perf_counter() - began

    return median(timed() for _ in range(repeats))


def print_table(heading: str, columns: dict[str, dict[str, str]]) -> None:
    for name, size in SIZES.items():
        print(f"{name}: {size}")
    print(f"\n| {heading} | {' | '.join(columns)} |\n|---|{'---:|' * len(columns)}")
    for row in next(iter(columns.values())):
        print(f"| {row} | {' | '.join(column[row] for column in columns.values())} |")
