import itertools
import json
import random

import pytest

from support.scripts import agent, calls_to, prose, replies
from warmfront import Budget, ContextPolicy, InvalidRequest, Tool
from warmfront.orchestrator.audit.actions import agree
from warmfront.orchestrator.audit.report import AuditedStep, Verdict, excess_interval
from warmfront.orchestrator.cli import main
from warmfront.shared.records.messages import ToolCall as Call
from warmfront.shared.records.probes import Action
from warmfront.simulator import ToolCall

EARLY = "page1 150 "
"""Only the middle of an early result has it."""
SMALL = ContextPolicy(min_tokens=0, max_tokens=14_000, keep_results=3, rehydrate_chars=0)


@pytest.fixture
def fetched(client, sim):
    """Runs the session `s`, and holds every page that its tool has fetched."""
    pages = []
    fetch = Tool("fetch", "", {}, lambda n: pages.append(n) or prose(1200, f"page{n}"))
    sim.script = replies(*calls_to("fetch", 30, thinking="Hm."))
    reader = agent(tools=[fetch], context=SMALL, budget=Budget.unlimited())
    client.session(reader, id="s").send("Read.").result()
    sim.calls.clear()
    return pages


def test_a_model_that_needs_what_was_hidden_is_found_out(client, sim, fetched, capsys):
    sim.script = lambda request: ToolCall("fetch", {"id": EARLY in request.text})
    history, before = client.session(id="s").history(), sim.usd
    with pytest.raises(SystemExit) as ended:
        main(["audit", "last", "--budget", "5", "--steps", "8"])
    out = capsys.readouterr().out

    assert ended.value.code == 0 and "+100.0%" in out and "Editing changes" in out
    assert 'whole: fetch({"id":true})' in out and 'edited: fetch({"id":false})' in out
    assert len(sim.calls) == 24 and not sim.rejections
    assert len(fetched) == 30 and client.session(id="s").history() == history
    assert len(client.jobs()) == 1
    assert client.usage(agent="audit").usd == pytest.approx(sim.usd - before)
    wholes = [call for call in sim.calls if EARLY in call.request.text]
    assert sum(call.cache_write_5m for call in wholes) <= max(call.prompt for call in wholes)


def test_noise_is_not_blamed_on_editing_and_the_judge_is_blind(client, sim, fetched):
    answers = itertools.cycle(["Red.", "Blue.", "Green.", "Red.", "Red.", "Red."])

    def script(request):
        if "<first>" in request.text:
            assert "page1" not in request.text and "edit" not in request.text
            return json.dumps({"reason": "Other colours.", "same": False})
        return next(answers)

    sim.script = script
    audit = client.audit(["s"], budget_usd=5, steps=8)

    assert (audit.disagreement, audit.noise, audit.excess) == (0.5, 0.5, 0)
    assert audit.interval[0] < 0 < audit.interval[1] and not audit.worst
    assert [step.effect.model_labelled for step in audit.steps] == [True, False] * 4
    assert audit.usd_saved_editing == client.session(id="s").usage().savings["editing"]


def test_the_budget_sizes_the_sample_and_holds_when_replies_run_long(client, sim, fetched):
    with pytest.raises(InvalidRequest, match="covers no step"):
        client.audit("s", budget_usd=0.01)
    sim.script, before = lambda request: prose(12_000), sim.usd
    audit = client.audit("s", budget_usd=1)

    assert "usd_per_run" in audit.stopped and 0 < len(audit.steps) < audit.edited_steps
    assert audit.usd == pytest.approx(sim.usd - before) and audit.usd <= 1


def test_steps_that_a_fork_shares_count_once(client, sim, fetched):
    sim.script = lambda request: "Done."
    alone = client.audit("s", budget_usd=5, steps=1).edited_steps
    for name in "ab":
        client.session(agent(), id="s").fork(name).send("More.").result()
    assert client.audit(["a", "s", "b"], budget_usd=5, steps=1).edited_steps == alone + 2


def test_an_audit_of_nothing_is_refused(client):
    with pytest.raises(InvalidRequest, match="one session"):
        client.audit([], budget_usd=1)


def test_a_session_with_no_edit_costs_nothing(client, sim):
    client.session(agent(), id="short").send("Hello.").result()
    assert client.audit("short", budget_usd=1).steps == [] and len(sim.calls) == 1


def does(name, **arguments):
    return Action("Aside.", (Call("c", name, arguments),))


EDIT = does("edit", path="a", old_string="x = 1", new_string="x = 2")


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        (does("read", file_path="a", limit=5), does("read", file_path="a"), True),
        (does("read", file_path="a"), does("read", file_path="b"), False),
        (does("read", file_path="a"), Action("Done."), False),
        (does("shell", command="ls"), does("shell", command="ls ."), None),
        (does("refund", order_id=1, usd=5), does("refund", order_id=1, usd=50), None),
        (EDIT, does("edit", path="a", old_string="y = 1", new_string=""), True),
        (EDIT, does("edit", path="a", old_string="made up", new_string=""), False),
        (Action('{"a": 1, "b": 2}'), Action('{"b":2,"a":1}'), True),
        (Action("Yes."), Action("Indeed."), None),
    ],
)
def test_actions_are_compared_mechanically_where_they_can_be(one, other, same):
    assert agree(one, other, {"read"}, "1: x = 1\n2: y = 1".__contains__) is same


@pytest.mark.parametrize(("effect", "noise"), [(0.2, 0.2), (0.3, 0.1), (0.03, 0)])
def test_the_interval_holds_the_true_excess(effect, noise):
    chance = random.Random(1)

    def step():
        verdicts = (Verdict(chance.random() >= share) for share in (effect, noise))
        return AuditedStep("s", 0, 0, "", "", "", *verdicts, False)

    intervals = [excess_interval([step() for _ in range(40)]) for _ in range(300)]
    assert sum(low <= effect - noise <= high for low, high in intervals) >= 0.93 * 300
