"""Who gets a worker's slots."""

import threading

import pytest
from hypothesis import given, settings, strategies as st

from support.pipelines import WAIT, bare_agent, pipeline
from support.scripts import prose
from support.waiting import events_of, wait_until
from warmfront import InvalidRequest, Step, tool
from warmfront.shared.errors import Failure
from warmfront.shared.records.jobs import Outcome
from warmfront.shared.store.workers import Holdings
from warmfront.simulator import ToolCall

AGENT = bare_agent()


def map_of(word, agent=AGENT, **options):
    step = Step("each", agent=agent, map_over="items", task=word + " {{item}}", concurrency=50)
    return pipeline(step, **options)


class Turnstile:
    """A script that notes each call's first word, and holds it until it is let through."""

    def __init__(self):
        self.seen, self._passes = [], threading.Semaphore(0)

    def __call__(self, request):
        self.seen.append(request.last_text.splitlines()[-1].split()[0])
        self._passes.acquire(timeout=WAIT)
        return "Done."

    def let_through(self, count=1000):
        self._passes.release(count)


def test_messages_go_first_tenants_take_turns_and_priority_overrides(open_client, sim):
    client, sim.script = open_client(concurrency=1), (calls := Turnstile())
    jobs = [client.submit(map_of("acme"), {"items": list(range(5))}, tenant="acme")]
    wait_until(lambda: calls.seen)
    jobs += [
        client.session(AGENT).send("low", priority="low"),
        client.submit(map_of("globex"), {"items": [1, 2]}, tenant="globex"),
        client.session(AGENT, tenant="acme").send("message"),
        client.run(AGENT, "high", priority="high", tenant="acme"),
    ]
    assert client.store.workers.load(client._backend.queue).waiting == 9
    calls.let_through()

    assert {job.result(WAIT).status for job in jobs} == {"succeeded"}
    assert calls.seen[:3] == ["acme", "message", "high"]
    assert sorted(calls.seen[3:5]) == sorted(calls.seen[5:7]) == ["acme", "globex"]
    assert calls.seen[7:] == ["acme", "acme", "low"]
    with pytest.raises(InvalidRequest, match="'high', 'normal' or 'low'"):
        client.run(AGENT, "Go.", priority=1)


def test_a_staggered_wave_does_not_pile_up_in_a_worker(open_client, sim):
    client, sim.script = open_client(concurrency=1), (calls := Turnstile())
    reader = bare_agent(instructions=prose(3_000))
    bulk = client.submit(map_of("bulk", reader), {"items": list(range(8))})
    wait_until(lambda: calls.seen)
    client.run(AGENT, "task")
    client.session(AGENT).send("message")
    calls.let_through()

    bulk.result(WAIT)
    assert calls.seen[:2] == ["bulk", "message"]
    assert "task" in calls.seen[:-1]


def test_a_long_run_gives_its_slot_to_a_message_between_two_calls(open_client, sim):
    client, in_tool, go_on = open_client(concurrency=1), threading.Event(), threading.Event()

    @tool
    def dig() -> str:
        """Dig."""
        in_tool.set()
        return str(go_on.wait(WAIT))

    sim.script = lambda request: ToolCall("dig") if request.last_text == "Dig." else "Done."
    long = client.run(bare_agent(tools=[dig]), "Dig.")
    assert in_tool.wait(WAIT)
    chat = client.session(AGENT).send("Hello.")
    go_on.set()

    assert long.result(WAIT).text == chat.result(WAIT).text == "Done."
    assert ["dig" in call.request.tools for call in sim.calls] == [True, False, True]
    assert [event.data["reason"] for event in events_of(long, "run.waiting")] == ["priority"]


def test_no_slot_is_lost_and_none_is_given_out_of_turn(cluster):
    client, sent = cluster.client(), []
    store, ranks = client.store, {"high": 0, "normal": 1, "low": 2}
    store.db.dispatch = lambda tickets: sent.extend(ticket.id for ticket in tickets)
    submit = st.tuples(st.sampled_from("abc"), st.sampled_from(list(ranks)))

    @settings(max_examples=15)
    @given(st.lists(submit | st.sampled_from(["finish", "park", "cancel"]), min_size=15))
    def check(moves):
        store.workers.renew("warmfront", "w", Holdings({}, [], {}, [], [], 3), private=False)
        waiting, holding = {}, {}
        for move in [*moves, *["finish"] * len(moves)]:
            if isinstance(move, tuple):
                job = client.run(AGENT, "Go.", tenant=move[0], priority=move[1])
                waiting[f"{job.id}.0.0"] = move
            elif move == "cancel" and waiting:
                store.jobs.stop(waiting.popitem()[0].split(".")[0], Failure("cancelled", ""))
            elif holding:
                run = next(iter(holding))
                lease, party = store.runs.claim(run, "warmfront"), holding.pop(run)
                if move == "park":
                    waiting[run] = party
                    store.commit(store.runs.park(lease, "retry", 0))
                else:
                    store.commit(store.runs.finish(lease, Outcome(), in_chord=False))

            def claim(party, holding=holding):
                return ranks[party[1]], sum(other[0] == party[0] for other in holding.values())

            while sent:
                assert claim(waiting[sent[0]]) == min(map(claim, waiting.values()))
                holding[sent[0]] = waiting.pop(sent[0])
                del sent[0]
            assert len(holding) == 3 or (len(holding) < 3 and not waiting)
        assert not any(cluster.redis.keys(f"wf:{kind}*") for kind in ("line", "slots", "shares"))

    check()
