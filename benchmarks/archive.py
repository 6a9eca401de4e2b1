"""What the archive leaves in Redis, and how quickly a large one answers.

    python benchmarks/archive.py [--postgresql] [--jobs 1000000] [--cold-jobs 100000]

An embedded client runs against the simulator. The first 2,000 jobs and the long session are real
runs. The others are whole copies of one task, with their own ids, times, tenants and labels: the
first `--cold-jobs` go through Redis and the mover, and the rest are written straight to SQL.
"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from contextlib import ExitStack, closing
from functools import partial
from statistics import median

from history import median_seconds
from rig import forget_own_settings

from support.archive import move_everything
from support.postgres import Postgres
from support.scripts import prose
from warmfront import Agent, Budget, CachePolicy, Client, Usage, tool
from warmfront.orchestrator.dashboard.server import running
from warmfront.shared.archive.spending import replace_page, sum_days
from warmfront.shared.archive.subjects import Writer, read_parts
from warmfront.shared.records.spending import Line
from warmfront.shared.store.connection import op, pack, unpack
from warmfront.shared.store.subjects import HEAD, Part
from warmfront.simulator import Simulator, ToolCall

REAL_JOBS, STEPS, TENANTS, REPEATS, AT_ONCE = 2_000, 1_000, 1_000, 9, 2_000
AGENT = Agent(
    name="sorter",
    model="claude-haiku-5-5",
    budget=Budget.unlimited(),
    cache=CachePolicy(keep_alive=False),
)
Figures = Iterator[tuple[str, str]]


@tool
def read(page: int) -> str:
    """A page of the manual."""
    return prose(500, f"page{page}")


def script(request):
    if request.tool_results or request.last_text.endswith("Read."):
        script.steps += 1
        return ToolCall("read", {"page": script.steps}) if script.steps < STEPS else "Done."
    return "It is about billing."


def bytes_left(client: Client) -> Figures:
    """Chats and jobs with an idempotency key leave a mark, so they are measured apart."""
    redis = client.store.db.client

    def stored() -> int:
        return sum(redis.memory_usage(name, samples=0) or 0 for name in redis.scan_iter(count=1000))

    kinds = {
        "task": lambda n: client.run(AGENT, f"Sort {n}."),
        "task with an idempotency key": lambda n: client.run(
            AGENT, "Sort.", idempotency_key=f"{n}"
        ),
        "chat of one turn": lambda n: client.session(AGENT).send(f"Sort {n}."),
    }
    client.session(AGENT).send("Warm up.").result()
    for name, submit in kinds.items():
        move_everything(client)
        before, count = stored(), REAL_JOBS // len(kinds)
        for job in [submit(n) for n in range(count)]:
            job.result()
        live = stored()
        move_everything(client)
        sizes = f"{(stored() - before) / count:,.0f} B, of {(live - before) / count:,.0f} B"
        yield f"Left in Redis by a {name}", sizes


def long_session(client: Client) -> Figures:
    script.steps = 0
    chat = client.session(AGENT.replace(tools=[read], max_steps=STEPS), "long")
    chat.send("Read.").result()
    seconds: dict[str, list[float]] = {"live": [], "archived": []}
    for _ in range(REPEATS):
        for place, times in seconds.items():
            if place == "archived":
                move_everything(client)
            times.append(median_seconds(lambda: chat.send("And now?").result(), 1))
    for place, times in seconds.items():
        yield f"A reply in a {STEPS:,}-step session, {place}", f"{median(times) * 1000:.0f} ms"
    move_everything(client)


class Copies:
    def __init__(self, client: Client) -> None:
        job = client.run(AGENT, "Sort this.", tenant="tenant-000", labels={"env": "prod"})
        job.result()
        self._ended = client.store.db.command("HGET", f"wf:job:{job.id}", "ended")
        self._owner = client.store.db.command("HGET", f"wf:job:{job.id}", "owner").decode()
        move_everything(client)
        with client.store.link.reading() as sql:
            [row] = read_parts(sql, [f"job:{job.id}"], [HEAD])
        self._id, self._packed = job.id, pack(Part.of(row.data))

    def _copy(self, number: int) -> tuple[str, Part, dict[str, int]]:
        id, moment = os.urandom(10).hex(), int(self._ended) - 10 * (number + 1)
        tenant, env = f"tenant-{number % TENANTS:03}", "prod" if number % 10 else "test"
        packed = self._packed
        for old, new in [(self._id, id), ("tenant-000", tenant), ("prod", env)]:
            packed = packed.replace(old.encode(), new.encode())
        lists = ["all", "status=succeeded", f"ended={self._owner}"]
        lists += [f"tenant={tenant}", f"label=env={env}"]
        return f"job:{id}", unpack(packed, Part), dict.fromkeys(lists, moment)

    def to_redis(self, client: Client, numbers: range) -> None:
        for start in range(0, len(numbers), AT_ONCE // 10):
            ops = []
            for subject, part, places in map(self._copy, numbers[start : start + AT_ONCE // 10]):
                keys = [(name, one.type, one.items) for name, one in part.keys.items()]
                ops += [
                    op("put_keys", keys=keys),
                    op("end_restore", subject=subject, places=places),
                ]
            client.store.commit(*ops)

    def to_sql(self, client: Client, numbers: range) -> None:
        for start in range(0, len(numbers), AT_ONCE):
            with client.store.link.writing() as write:
                writer = Writer(write.sql, write.version)
                for subject, part, places in map(self._copy, numbers[start : start + AT_ONCE]):
                    writer.add(subject, places, (), marked=False)
                    writer.add_part(subject, HEAD, part.compressed())
                writer.finish()


def cold_start(jobs: int) -> Figures:
    """As a script leaves it: the newest stay in the private Redis, as far as they fit."""
    with Client() as client:
        copies = Copies(client)
    with Client() as client:  # With no worker, which would move them as they come.
        copies.to_redis(client, range(jobs - client.store.jobs.count()))
        time.sleep(2)
        began, cpu = time.perf_counter(), time.process_time()
        client.run_due()
        [live] = client.store.lists.live_sizes(["all"])
        seconds, cpu = time.perf_counter() - began, time.process_time() - cpu
    moved = max(1, jobs - live)
    yield "Moving", f"{moved / seconds:,.0f} jobs a second, {cpu / moved * 1000:.2f} ms of CPU each"
    for offset in (0, live):
        words = [sys.executable, "-m", "warmfront", "jobs", "--offset", str(offset)]
        # The earlier Redis may still be stopping, and its CPU time would be counted.
        subprocess.run(words, capture_output=True, check=True)
        cpu = sum(os.times()[2:4])
        seconds = median_seconds(partial(subprocess.run, words, capture_output=True, check=True), 5)
        cpu = (sum(os.times()[2:4]) - cpu) / 5
        which = "archived ones" if offset else f"the newest {live:,} in Redis"
        yield (
            f"`warmfront jobs` from cold, {jobs:,} jobs, {which}",
            f"{seconds:.2f} s, {cpu:.2f} s of CPU",
        )


def add_spending(client: Client) -> None:
    """A month in which 100 of the tenants spend in each hour."""
    now, usage = int(time.time()) // 3600, Usage(14, 900, 9_000, output=700, usd=0.01)
    for hour in range(now - 30 * 24, now):
        tenants = (f"tenant-{(hour * 100 + n) % TENANTS:03}" for n in range(100))
        rest = (AGENT.name, None, AGENT.model, "live", "step", {"env": "prod"}, usage)
        with client.store.link.writing() as write:
            replace_page(write.sql, f"{hour}-copy", [Line(hour, name, *rest) for name in tenants])
            sum_days(write.sql, [hour])


def lists_and_pages(jobs: int) -> Figures:
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with Client() as client, running(client.store) as url:
        Copies(client).to_sql(client, range(client.store.jobs.count(), jobs))
        add_spending(client)
        [old] = client.jobs(limit=1, offset=jobs // 2)
        [(moment, _)] = [next(client.store.lists.newest([f"tenant={old.spec.tenant}"], None, 1))]
        both = {"tenant": "tenant-001", "labels": {"env": "prod"}}
        actions = {
            "`client.jobs()`": client.jobs,
            "... by tenant and label": partial(client.jobs, **both),
            "... by status and label": partial(
                client.jobs, status="succeeded", labels={"env": "test"}
            ),
            "... by a tenant and a label that never meet": partial(
                client.jobs, tenant="tenant-001", labels={"env": "test"}
            ),
            "... half way down, by offset": partial(client.jobs, offset=jobs // 2),
            "`client.sessions()`": client.sessions,
            "Spending by tenant, 30 days": partial(client.spending, "tenant", since="30d"),
            "An old job's result": lambda: client.job(old.id).result(),
        }
        pages = {
            "overview": "",
            "overview, 30 days": "?period=30d",
            "jobs": "jobs",
            "jobs, half way down": f"jobs?before={moment - 5 * jobs}-0",
            "jobs by tenant and label": "jobs?tenant=tenant-001&label=env=prod",
            "an old job": f"jobs/{old.id}",
            "sessions": "sessions",
            f"the {STEPS:,}-step session": "session?id=long",
        }
        for name, path in pages.items():
            actions[f"Page: {name}"] = lambda path=path: opener.open(url + path).read()
        for name, action in actions.items():
            yield name, f"{median_seconds(action, REPEATS) * 1000:.0f} ms"


def figures(jobs: int, cold_jobs: int) -> Figures:
    with Client() as client:
        yield from bytes_left(client)
        yield from long_session(client)
    yield from cold_start(cold_jobs)
    yield f"On {jobs:,} archived jobs:", ""
    yield from lists_and_pages(jobs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--postgresql", action="store_true", help="in the place of SQLite")
    parser.add_argument("--jobs", type=int, default=1_000_000)
    parser.add_argument("--cold-jobs", type=int, default=100_000)
    arguments = parser.parse_args()
    forget_own_settings()
    with ExitStack() as stack:
        os.environ["WARMFRONT_HOME"] = stack.enter_context(tempfile.TemporaryDirectory())
        os.environ.update(stack.enter_context(Simulator(script, keep_requests=False)).env())
        if arguments.postgresql:
            postgres = stack.enter_context(closing(Postgres()))
            os.environ["WARMFRONT_DATABASE_URL"] = postgres.new_database()
        for name, figure in figures(arguments.jobs, arguments.cold_jobs):
            print(f"| {name} | {figure} |", flush=True)


if __name__ == "__main__":
    main()
