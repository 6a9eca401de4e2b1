import json
import re
import time
from collections import Counter
from typing import Literal

import pytest
from pydantic import BaseModel, ValidationError

from support.scripts import SONNET, agent, prose
from warmfront import Budget, InvalidRequest, JobFailed, Loop, Pipeline, Step, Tool
from warmfront.shared.catalogue import Catalogue
from warmfront.shared.records.usage import Tokens

HAIKU = "claude-haiku-5-5"
INPUTS = {"tickets": list(range(150))}
SEEDED = {"idempotency_key": "a"}
"""It fixes the id of the job, and so the order of its items."""


class Label(BaseModel):
    kind: Literal["a", "b", "c"]
    why: str


def step(**fields):
    usual = {"agent": agent(), "map_over": "tickets", "task": "Ticket {{item}}.", "output": Label}
    cheaper = {"cheaper_model": HAIKU, "agreement": 0.8, "agree_on": ["kind"]}
    return Step("sort", **usual | cheaper | fields)


def pipeline(budget=None, **fields):
    return Pipeline(name="triage", steps=[step(**fields)], budget=budget or Budget.unlimited())


def ticket_in(request):
    return int(re.search(r"Ticket (\d+)", request.text)[1])


def truth(ticket):
    return "abc"[ticket % 3]


def sorter(request):
    """The cheaper model's "c" is mostly wrong."""
    kind = truth(ticket := ticket_in(request))
    if request.model == HAIKU and kind == "c" and ticket % 4 == 0:
        return "No JSON."
    return json.dumps({"kind": kind, "why": request.model})


def asked(sim):
    first = (call for call in sim.calls if call.kind == "reply" and call.request.step == 0)
    return Counter((call.model, ticket_in(call.request)) for call in first)


def test_items_move_once_agreement_is_proved_and_a_resume_pays_for_nothing_twice(client, sim):
    sim.script = sorter
    job = client.submit(
        pipeline(Budget(usd_per_run=0.025), agent=agent(max_tokens=200)), INPUTS, **SEEDED
    )
    with pytest.raises(JobFailed, match="usd_per_run"):
        job.result()
    job.resume(budget=Budget(usd_per_run=None))
    output = job.result().outputs["sort"]

    assert [label.kind for label in output.data] == list(map(truth, INPUTS["tickets"]))
    assert all(item.model == item.data.why for item in output.items)
    assert all(output.items[ticket].model == SONNET for ticket in range(8, 150, 12))
    cheap = sum(item.model == HAIKU for item in output.items)
    assert output.cascade.status == "moved" and output.cascade.answered == cheap > 70
    assert max(asked(sim).values()) == 1
    assert output.usage.usd == pytest.approx(sim.usd)
    firsts = (call for call in sim.calls if call.model == HAIKU and call.request.step == 0)
    tokens = (Tokens(c.uncached, c.cache_read, c.cache_write_5m, output=c.output) for c in firsts)
    plain = sum(map(Catalogue()[SONNET].usd, tokens))
    assert output.usage.savings["model"] == pytest.approx(plain - sim.usd, rel=0.01)


def test_a_resume_does_not_try_the_cheaper_model_again_where_it_failed(client, sim):
    sim.script = lambda request: "No JSON." if ticket_in(request) == 8 else sorter(request)
    job = client.submit(pipeline(), {"tickets": list(range(90))}, **SEEDED)
    with pytest.raises(JobFailed, match="1 of 90"):
        job.result()
    before, sim.script = job.snapshot(), sorter
    sim.calls.clear()
    after = job.resume().result()

    assert [(call.model, ticket_in(call.request)) for call in sim.calls] == [(SONNET, 8)]
    assert after.outputs["sort"].cascade.answered == before.outputs["sort"].cascade.answered > 0
    assert after.usage.savings["model"] <= before.usage.savings["model"]


def test_in_a_cluster_a_model_that_disagrees_is_dropped_and_skipped_items_stay_so(cluster, sim):
    sim.script = sorter
    cluster.start_workers(1, "support.desk_app")
    inputs = {"tickets": [{"n": n, "open": n % 9 > 0} for n in range(90)]}
    fields = {"task": "Ticket {{item.n}}.", "when": {"item.open": True}, "agree_on": []}
    output = cluster.client().submit(pipeline(**fields), inputs, **SEEDED).result().outputs["sort"]

    assert output.cascade.status == "given_up"
    assert [item.model for item in output.items] == [SONNET if n % 9 else None for n in range(90)]
    assert sum(model == HAIKU for model, _ in asked(sim)) == 20


def test_with_a_due_time_rounds_go_in_batches_and_the_last_go_live_in_time(client, sim, clock):
    sim.script, sim.batches.seconds, began = sorter, 3000, clock.now
    inputs = {"tickets": [f"{3 * n}. {prose(2000)}" for n in range(80)]}
    job = client.submit(pipeline(), inputs, finish_within_seconds=2 * 3600, **SEEDED)
    while not job.info().ended_at:
        if client.store.runs.open_states(job.id) == {"waiting"}:
            clock.now += 120
            client.run_due()
        time.sleep(0.01)

    output = job.result().outputs["sort"]
    assert output.cascade.answered > 20 and clock.now - began <= 2 * 3600
    assert {call.tier for call in sim.calls if call.model == HAIKU} == {"batch", "standard"}
    assert output.usage.savings["tier"] > 0 < output.usage.savings["model"]


def test_a_small_map_never_calls_the_cheaper_model(client, sim):
    sim.script = sorter
    output = client.submit(pipeline(), {"tickets": [1, 2]}).result().outputs["sort"]
    assert output.cascade.status == "too_small" and {call.model for call in sim.calls} == {SONNET}


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"map_over": None}, "is for a map"),
        ({"output": None}, "typed output"),
        ({"agree_on": ["knd"]}, "Did you mean 'kind'"),
        ({"agreement": 1}, "less than 1"),
        ({"cheaper_model": None}, "need cheaper_model"),
        ({"agent": agent(tools=[Tool("pay", function=print)])}, "'pay' has side effects"),
    ],
)
def test_what_cannot_work_is_refused_by_name(fields, said):
    with pytest.raises(ValidationError, match=said):
        step(**fields)


def test_an_unknown_model_is_refused_before_anything_runs(client):
    with pytest.raises(InvalidRequest, match="Did you mean"):
        client.submit(pipeline(cheaper_model="claude-haiku-55"), INPUTS)
    assert not client.jobs()


def test_it_is_refused_in_a_loop():
    with pytest.raises(ValidationError, match="cheaper_model"):
        Loop("again", steps=[step()], until={"sort": []}, max_rounds=2)
