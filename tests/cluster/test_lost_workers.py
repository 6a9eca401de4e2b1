"""Workers that are killed, frozen or stopped. Each test strikes once, with much in flight."""

import re
import signal
import threading
import time
from collections import Counter

import pytest

from support.fault_app import clerk, cruncher, open_gates, starts
from support.scripts import SUMMARY, agent, asks_for_summary, prose
from support.waiting import events_of, wait_until
from warmfront import Compaction, ContextPolicy, Pipeline, Step
from warmfront.simulator import Reply, ToolCall

LEASE_SECONDS = 8


class Provider:
    """Answers by the task's first word, and holds chosen requests open the first time."""

    def __init__(self, sim, answers, held=()):
        self.seen, self.release = Counter(), threading.Event()
        self._answers, self._held = answers, held
        sim.script = self._answer

    def _answer(self, request):
        task = "summary" if asks_for_summary(request) else re.findall(r"Do (\w+)", request.text)[-1]
        results = [result.text for result in request.tool_results]
        name = f"{task}:results" if results else task
        self.seen[name] += 1
        if name in self._held and self.seen[name] == 1:
            self.release.wait(100)
        return " | ".join(results) or self._answers.get(task, f"{task} done")


@pytest.fixture
def start(cluster, tmp_path):
    def start_one(**environment):
        own = {"FAULT_FOLDER": str(tmp_path), "GEMINI_API_KEY": "", **environment}
        return cluster.start_workers(1, "support.fault_app", **own)[0]

    return start_one


def events_so_far(client, job, kind):
    return [event for event in client.store.events.read(job.id) if event.type == kind]


def two_waves(first):
    steps = [
        Step("first", agent=clerk, task=f"Do {first}."),
        Step("second", agent=clerk, task="{{first}}. Do second.", needs=["first"]),
    ]
    return Pipeline(name="waves", steps=steps)


def test_kill_during_a_call_a_tool_a_compaction_a_warm_up_and_a_callback(
    cluster, sim, start, tmp_path
):
    victim, client = start(FAULT_HOLD_CALLBACK="1"), cluster.client()
    tools = [ToolCall(name, {"name": name}) for name in ("quick", "pay", "read")]
    answers = {"call": ToolCall("quick", {"name": "before"}), "tools": tools, "summary": SUMMARY}
    answers |= {f"turn{n}": prose(2500, f"turn{n}") for n in range(5)}
    provider = Provider(sim, answers, held=["call:results", "summary", "lead"])
    small = ContextPolicy(
        min_tokens=0,
        max_tokens=9_000,
        compaction=Compaction(keep_recent_messages=1, user_message_chars=0),
    )
    chat, cold = client.session(agent(context=small)), agent(instructions=prose(1500, "cold"))

    jobs = {name: client.run(clerk, f"Do {name}.") for name in ("call", "tools")}
    jobs["lead"] = client.run(cold, "Do lead.")
    jobs["callback"] = client.submit(two_waves("first"))
    turns = [chat.send(f"Do turn{n}.") for n in range(5)]
    wait_until(lambda: all(provider.seen[name] for name in ("call:results", "summary", "lead")))
    wait_until(lambda: {"quick", "pay", "read", "callback"} <= set(starts(tmp_path)))
    wait_until(lambda: events_so_far(client, jobs["tools"], "tool.completed"))
    all_in_flight = time.monotonic()
    survivor = start()
    followers = [client.run(cold, f"Do follow{n}.") for n in range(3)]
    wait_until(lambda: all(events_so_far(client, job, "cache.warmup") for job in followers))

    # Leases, locks and deliveries are renewed, so nothing moves however long a step lasts.
    time.sleep(max(0, all_in_flight + LEASE_SECONDS + 3 - time.monotonic()))
    assert len(events_so_far(client, jobs["call"], "run.started")) == 1
    assert not provider.seen["second"]
    assert "duplicate" not in victim.log.read_text() + survivor.log.read_text()

    victim.kill()
    victim.wait()
    killed = time.time()
    open_gates(tmp_path, "read")
    results = {name: job.result(60).text for name, job in jobs.items()}
    assert [job.result(60).text for job in followers] == [f"follow{n} done" for n in range(3)]
    assert [job.result(60).text for job in turns] == [answers[f"turn{n}"] for n in range(5)]
    provider.release.set()

    assert (results["call"], results["lead"]) == ("before ended", "lead done")
    assert results["callback"] == "second done"
    assert re.fullmatch(r"quick ended \| .*unknown.* \| read ended", results["tools"])
    assert Counter(starts(tmp_path)) == {
        "before": 1,
        "quick": 1,
        "pay": 1,
        "read": 2,
        "callback": 1,
    }
    repeated = {name for name, count in provider.seen.items() if count > 1}
    assert repeated == {"call:results", "summary", "lead"}
    assert events_of(chat, "context.compacted")
    for job in jobs.values():
        assert events_of(job, "run.started")[-1].at - killed < 15
    wait_until(lambda: len(sim.calls) == provider.seen.total())
    wait_until(lambda: client.usage().calls == len(sim.calls))
    spent = client.usage()
    assert spent.usd > sim.usd
    completed = sum(call.usd for call in sim.calls if call.completed)
    assert spent.usd - spent.usd_estimated == pytest.approx(completed)


def test_a_frozen_worker_commits_nothing_and_a_stopped_one_hands_over(
    cluster, sim, start, tmp_path
):
    frozen, client = start(WARMFRONT_SHUTDOWN_SECONDS="20"), cluster.client()
    late = Reply("Too late. " * 50, [ToolCall("quick", {"name": "late"})])
    provider = Provider(sim, answers := {"race": "On time."}, held=["race"])
    chat = client.session(clerk)
    job = chat.send("Do race.")
    wait_until(lambda: provider.seen["race"])
    frozen.send_signal(signal.SIGSTOP)
    other = start(WARMFRONT_SHUTDOWN_SECONDS="4")
    assert job.result(60).text == "On time."
    wait_until(lambda: client.usage().calls == 2)
    before = chat.history(), events_of(job, "text.delta")

    answers["race"] = late
    provider.release.set()
    wait_until(lambda: len(sim.calls) == 2)
    answers |= {name: ToolCall("pay", {"name": name}) for name in ("brief", "endless")}
    brief, endless = client.submit(two_waves("brief")), client.run(clerk, "Do endless.")
    wait_until(lambda: {"brief", "endless"} <= set(starts(tmp_path)))
    frozen.send_signal(signal.SIGCONT)
    wait_until(lambda: "superseded" in frozen.log.read_text())
    assert (chat.history(), events_of(job, "text.delta")) == before
    assert chat.usage().calls == 2

    other.terminate()
    wait_until(lambda: "Handing work over" in other.log.read_text())
    open_gates(tmp_path, "brief")
    assert brief.result(60).outputs["first"].text == "brief ended"
    assert "unknown" in endless.result(60).text
    assert other.wait(30) == 0
    for handed_over in (brief, endless):
        assert [e.data["reason"] for e in events_of(handed_over, "run.waiting")] == ["handover"]
    assert sorted(starts(tmp_path)) == ["brief", "endless"]
    assert {name for name, count in provider.seen.items() if count > 1} == {"race"}

    # An outage of Redis does not keep a worker past its grace period either.
    cluster.kill_redis()
    frozen.terminate()
    assert frozen.wait(20) == 0


def test_a_tool_that_holds_the_gil_loses_no_lease(cluster, sim, start, tmp_path):
    Provider(sim, {"crunch": ToolCall("crunch", {"seconds": LEASE_SECONDS + 4})})
    start(), start()
    job = cluster.client().run(cruncher, "Do crunch.")
    assert job.result(60).text == "crunched"
    assert starts(tmp_path) == ["crunch"] and len(events_of(job, "run.started")) == 1
