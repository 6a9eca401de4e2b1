"""Runs jobs on three workers while they, both stores and the provider fail, and checks the books.

    python benchmarks/chaos.py [--jobs 1000] [--seconds 90] [--seed 1]

Workers, Redis and PostgreSQL are real processes, and the provider is simulated. History moves to
the archive as soon as it can. The seed fixes the jobs, the provider's faults and the order of the
blows; where each blow lands depends on timing.
"""

from __future__ import annotations

import argparse
import math
import random
import re
import signal
import sys
import tempfile
import threading
import time
from collections import Counter, defaultdict
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

from chaos_app import (
    CLERK,
    DESK,
    GREEDY,
    NIGHTLY,
    RUN_CAP_USD,
    TENANT,
    TENANT_CAP_USD,
    WORKFLOW,
    Model,
)
from rig import forget_own_settings

from support.cluster import Cluster
from support.postgres import Postgres
from warmfront import ArchiveUnavailable, Client, Job, JobFailed, WaitTimeout
from warmfront.simulator import Simulator

BLOWS = ("kill a worker", "kill Redis", "drop connections", "stop a worker", "freeze a worker")
BLOWS += ("kill PostgreSQL",)
ROUND_SECONDS = 15
FREEZE_SECONDS = 10
BATCH_POLL_SECONDS = 1.2
"""A batch is taken not to exist after ten of these, which must outlast a freeze."""
SETTLE_SECONDS = 120
ENDINGS = {"budget": "capped", "interrupted": "interrupted"}
"""A function that is not idempotent fails its step, if a crash interrupts it."""
TRANSIENT = ("wf:reservations", "wf:watch:warmfront", "wf:celery:warmfront", "wf:celery:unacked")
TRANSIENT += ("wf:index:all", "wf:index:sessions", "wf:spending", "wf:late-charges", "wf:leftovers")


@dataclass
class Case:
    """A task, a chat, a pipeline or a workflow. Each of its prompts names it."""

    name: str
    kind: str
    jobs: list[Job]
    expected: list[str]


def submit(client: Client, name: str, kind: str) -> Case:
    if kind == "chat":
        chat = client.session(CLERK, name)
        jobs = [chat.send(f"Bill {name}/turn{n}") for n in range(2)]
        seen = [",".join(f"turn{n}" for n in range(turns)) for turns in (1, 2, 3)]
        return Case(name, kind, jobs, [f"<{turns}>" for turns in seen])
    if kind == "pipeline":
        job = client.submit(DESK, {"case": name, "parts": ["a", "b", "c"]})
        return Case(name, kind, [job], ["<a><b><c><sum>"])
    if kind == "nightly":
        inputs = {"case": name, "parts": ["a", "b", "c"]}
        job = client.submit(NIGHTLY, inputs, finish_within_seconds=8 * 3600)
        return Case(name, kind, [job], ['["<a>", "<b>", "<c>"]'])
    if kind == "workflow":
        job = client.submit(WORKFLOW, {"case": name})
        return Case(name, kind, [job], ["[True, False, True] None <round1,round2>"])
    agent = GREEDY if kind == "greedy" else CLERK
    options = {"tenant": TENANT} if kind == "tenant" else {}
    return Case(name, kind, [client.run(agent, f"Bill {name}/task", **options)], ["<task>"])


def continue_chat(client: Client, case: Case) -> None:
    """A chat's last turn comes some seconds later, by when most have moved to the archive."""
    if len(case.jobs) < len(case.expected):
        with suppress(ArchiveUnavailable):
            case.jobs.append(client.session(CLERK, case.name).send(f"Bill {case.name}/turn2"))


def plan(jobs: int, chance: random.Random) -> list[str]:
    kinds = ["greedy", "tenant", "chat", "pipeline", "workflow", "nightly"]  # Every run has each.
    while (left := jobs - len(kinds) - 2 * kinds.count("chat")) > 0:
        weights = {"task": 8, "chat": 4 * (left >= 3), "pipeline": 4, "tenant": 3, "greedy": 1}
        weights |= {"workflow": 4, "nightly": 3}
        kinds += chance.choices(list(weights), list(weights.values()))
    return kinds


class Saboteur(threading.Thread):
    def __init__(
        self, cluster: Cluster, postgres: Postgres, chance: random.Random, seconds: float
    ) -> None:
        super().__init__(daemon=True)
        self.blows: Counter[str] = Counter()
        self.enough = threading.Event()
        self._cluster, self._postgres, self._chance = cluster, postgres, chance
        self._rounds = math.ceil(seconds / ROUND_SECONDS)
        self._every = seconds / self._rounds / len(BLOWS)
        self._workers = cluster.start_workers(3, "chaos_app")

    def run(self) -> None:
        # Each kind comes once in each round, so that a short run has them all.
        for _ in range(self._rounds):
            for blow in self._chance.sample(BLOWS, len(BLOWS)):
                if self.enough.wait(self._every * self._chance.uniform(0.3, 1.3)):
                    return
                self._strike(blow, self._chance.uniform(0.1, 2))
                self.blows[blow] += 1

    def _strike(self, blow: str, outage_seconds: float) -> None:
        cluster, worker = self._cluster, self._workers[0]
        if blow == "drop connections":
            cluster.redis.client_kill_filter(_type="normal")
        elif blow == "kill Redis":
            cluster.kill_redis()
            time.sleep(outage_seconds)
            cluster.start_redis()
        elif blow == "kill PostgreSQL":
            self._postgres.kill()
            time.sleep(outage_seconds)
            self._postgres.start()
        elif blow == "freeze a worker":
            worker.send_signal(signal.SIGSTOP)
            threading.Timer(FREEZE_SECONDS, worker.send_signal, [signal.SIGCONT]).start()
            self._workers = [*self._workers[1:], worker]
        else:
            worker.send_signal(signal.SIGKILL if blow == "kill a worker" else signal.SIGTERM)
            self._workers = [*self._workers[1:], *cluster.start_workers(1, "chaos_app", False)]


def wrong_endings(case: Case, give_up: float) -> list[str]:
    problems = []
    for job, expected in zip(case.jobs, case.expected, strict=True):
        try:
            ending = job.result(max(0.1, give_up - time.monotonic())).text
        except JobFailed as error:
            ending = ENDINGS.get(error.failure.kind, str(error))
        except WaitTimeout as error:
            ending = str(error)
        allowed = {"greedy": ["capped"], "tenant": [expected, "capped"]}.get(case.kind, [expected])
        allowed += ["interrupted"] * (case.kind == "workflow")
        ends = re.findall(r"job\.(?:succ|fail|canc)", str(_event_types(job)))
        if ending not in allowed or len(ends) != 1:
            problems.append(f"{case.name} ({case.kind}) ended {len(ends)} times, with {ending!r}")
    return problems


def _event_types(job: Job) -> list[str]:
    return [event.type for event in job.events()] if job.info().ended_at else []


def _calls_cut_off(job: Job) -> int:
    events = job.events() if job.info().ended_at else []
    broken = ("model.request.lost", "model.request.failed")
    return sum(event.type in broken and event.data["usd"] > 0 for event in events)


def leftovers(cluster: Cluster, give_up: float) -> list[str]:
    """Once all has ended, no reservation, lease or task remains, and all history has moved."""
    while (left := list(filter(cluster.redis.exists, TRANSIENT))) and time.monotonic() < give_up:
        time.sleep(0.2)
    return [f"{name} is not empty" for name in left]


def audit(
    client: Client, sim: Simulator, cases: list[Case], charges: Counter[str]
) -> tuple[dict[str, str], list[str]]:
    """The figures, and where the ledger, a cap or a tool went wrong."""
    billed = defaultdict(list)
    for call in sim.calls:
        billed[re.search(r"case\d+", call.request.text)[0]].append(call)
    problems = [f"{name} was charged {n} times" for name, n in charges.items() if n > 1]
    problems += sim.rejections
    exact = again = cut_off = 0
    tenant_usd = 0.0
    for case in cases:
        calls, records = billed[case.name], [job.info() for job in case.jobs]
        bill, ledger = sum(c.usd for c in calls), sum(record.usage.usd for record in records)
        estimated = sum(record.usage.usd_estimated for record in records)
        unknown = sum(map(_calls_cut_off, case.jobs))
        repeats = len(calls) - len({call.request.text for call in calls})
        exact, again, cut_off = exact + (not estimated), again + repeats, cut_off + unknown
        tenant_usd += bill * (case.kind == "tenant")
        if not ledger - estimated - 1e-7 <= bill <= ledger + 1e-7:
            problems.append(f"{case.name} was billed ${bill:.6f}; the ledger has ${ledger:.6f}")
        if repeats > unknown:
            problems.append(f"{case.name} paid for {repeats} calls again, with {unknown} cut off")
        batched = [call.request.text for call in calls if call.tier == "batch"]
        if len(set(batched)) < len(batched):
            problems.append(f"{case.name} paid twice for a call in a batch")
        if case.kind == "greedy" and ledger > RUN_CAP_USD:
            problems.append(f"{case.name} passed its cap, with ${ledger:.6f}")
    if tenant_usd > TENANT_CAP_USD:
        problems.append(f"The tenant passed its cap, with ${tenant_usd:.6f}")
    failed = Counter(job.failure.kind for job in client.jobs(status="failed", limit=10**6))
    spent, [tabled] = client.usage(), client.spending()
    if (tabled.usage.calls, round(tabled.usage.usd - spent.usd, 9)) != (spent.calls, 0):
        problems.append(f"The spending table has {tabled.usage}, and the ledger {spent}")
    listed = sorted(record.id for record in client.jobs(limit=10**6))
    submitted = sorted(job.id for case in cases for job in case.jobs)
    if listed != submitted or client.store.jobs.count() != len(submitted):
        problems.append(f"{len(listed)} jobs are listed, of {len(submitted)}")
    return {
        "ended by a cap": str(failed["budget"]),
        "workflows": str(sum(case.kind == "workflow" for case in cases)),
        "ended by an interrupted function": str(failed["interrupted"]),
        "calls billed": str(len(sim.calls)),
        "batches": str(len(sim.batches.all)),
        "calls in batches": str(sum(call.tier == "batch" for call in sim.calls)),
        "calls cut off": str(cut_off),
        "calls paid for again": str(again),
        "side effects run twice": f"{sum(n > 1 for n in charges.values())} of {len(charges)}",
        "tenant's bill, and its cap": f"${tenant_usd:.4f}, ${TENANT_CAP_USD:.4f}",
        "provider's bill": f"${sim.usd:.4f}",
        "ledger": f"${spent.usd:.4f}, of which ${spent.usd_estimated:.4f} estimated",
        "tasks, chats and pipelines with no estimate": f"{exact} of {len(cases)}",
    }, problems


def run(jobs: int, seconds: float, seed: int, folder: Path) -> tuple[dict[str, str], list[str]]:
    model, began = Model(seed), time.monotonic()
    with Simulator(model, decode_seconds=0.2) as sim, closing(Postgres()) as postgres:
        database = postgres.new_database()
        environment = {**sim.env(), "GEMINI_API_KEY": "", "CHAOS_FOLDER": str(folder)}
        environment |= {"WARMFRONT_SHUTDOWN_SECONDS": "5", "WARMFRONT_STALL_SECONDS": "10"}
        environment |= {"WARMFRONT_DATABASE_URL": database, "WARMFRONT_ARCHIVE_AFTER_SECONDS": "0"}
        environment["WARMFRONT_BATCH_POLL_SECONDS"] = str(BATCH_POLL_SECONDS)
        sim.batches.seconds, sim.batches.hook = 1, model.meddle_with_batches
        # With less, a killed Redis may forget its last second, and a call with it.
        cluster = Cluster(folder, environment)
        cluster.environment["PYTHONPATH"] = str(Path(__file__).parent)
        saboteur = None
        try:
            saboteur = Saboteur(cluster, postgres, random.Random(seed), seconds)
            client = cluster.client(database_url=database)
            kinds, cases = plan(jobs, random.Random(seed)), []
            saboteur.start()
            first = time.monotonic()
            for number, kind in enumerate(kinds):
                time.sleep(max(0, first + seconds * number / len(kinds) - time.monotonic()))
                cases.append(submit(client, f"case{number}", kind))
                for case in cases[-60:-40]:
                    continue_chat(client, case)
            saboteur.join()
            for case in cases:
                continue_chat(client, case)
            calm_at, give_up = time.time(), time.monotonic() + SETTLE_SECONDS
            problems = [problem for case in cases for problem in wrong_endings(case, give_up)]
            problems += leftovers(cluster, give_up)
            flows = (case.name for case in cases if case.kind == "workflow")
            problems += [
                f"{n} ran no last step" for n in flows if not (folder / f"{n}.recorded").exists()
            ]
            last_end = max(record.ended_at or 0 for record in client.jobs(limit=jobs))
            charges = Counter((folder / "charges").read_text().split())
            figures, unbalanced = audit(client, sim, cases, charges)
        finally:
            if saboteur and saboteur.is_alive():
                saboteur.enough.set()
                saboteur.join()
            cluster.close()
    return {
        "jobs": str(sum(len(case.jobs) for case in cases)),
        "seconds": f"{time.monotonic() - began:.0f}",
        **{blow: str(saboteur.blows[blow]) for blow in BLOWS},
        "seconds from the last blow to the last end": f"{max(0, last_end - calm_at):.0f}",
        "provider faults": str(model.faults),
        **figures,
    }, problems + unbalanced


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=1000)
    parser.add_argument("--seconds", type=float, default=90, help="to spread the submits over")
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    forget_own_settings()
    with tempfile.TemporaryDirectory() as folder:
        figures, problems = run(arguments.jobs, arguments.seconds, arguments.seed, Path(folder))
    for name, figure in {**figures, "problems": len(problems)}.items():
        print(f"{name:<45}{figure}")
    sys.exit("\n".join(problems) or None)


if __name__ == "__main__":
    main()
