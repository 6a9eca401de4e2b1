"""Each command opens and closes its own Redis and worker, as it would days apart."""

import pytest

import warmfront
from warmfront.orchestrator.cli import terminal
from warmfront.simulator import ToolCall

TOOLS = '''
from warmfront import tool

@tool(approval=True)
def refund(usd: int) -> str:
    """Pay back."""
    with open("paid.txt", "a") as file:
        print(usd, file=file)
    return "paid"
'''
GATED = """
name: gated
defaults: {model: claude-haiku-5-5}
steps:
  - {name: draft, agent: {name: a}, task: Draft}
  - {name: send, agent: {name: a}, needs: draft, task: "Send {{draft}}", approval: true}
  - {name: check, agent: {name: a}, needs: draft, task: Check}
"""


@pytest.fixture
def bot(sim, write):
    def script(request):
        results = [result.text for result in request.tool_results]
        return " and ".join(results) or ToolCall("refund", {"usd": 5})

    sim.script = script
    write("till.py", TOOLS)
    return write("bot.yaml", "name: bot\nmodel: claude-haiku-5-5\napp: till.py\ntools: [refund]\n")


def test_run_stops_at_an_approval_and_approve_goes_on_from_elsewhere(
    bot, cli, tmp_path, monkeypatch
):
    ran = cli("run", "bot.yaml", "Refund me")
    assert ran.code == 4
    assert 'refund with {"usd": 5}' in ran.err
    assert "warmfront approve" in cli("show", "last").out
    assert not (tmp_path / "paid.txt").exists()

    monkeypatch.chdir(tmp_path / "home")
    approved = cli("approve", "last")
    assert (approved.code, approved.out) == (0, "paid\n")
    assert (tmp_path / "paid.txt").read_text() == "5\n"
    assert cli("approve", "last").code == 3


def test_a_decision_is_not_spent_while_the_tools_are_missing(bot, cli, write):
    cli("run", bot, "Refund me")
    bot.rename("moved.yaml")
    assert "pass --file" in cli("approve", "last").err
    write("bare.yaml", "name: bot\nmodel: claude-haiku-5-5\n")
    assert "needs 'refund'" in cli("approve", "last", "--file", "bare.yaml").err
    assert cli("jobs", "--json").json[0]["status"] == "waiting"
    assert cli("approve", "last", "--file", "moved.yaml").out == "paid\n"


def test_each_of_several_approvals_is_named(bot, sim, cli, tmp_path):
    sim.queue([ToolCall("refund", {"usd": 1}), ToolCall("refund", {"usd": 2})])
    pending = cli("run", bot, "Refund me", "--json").json["approvals"]
    assert cli("approve", "last").code == 2
    second = next(one["id"] for one in pending if one["arguments"] == {"usd": 2})
    assert cli("approve", "last", second).code == 4
    ran = cli("reject", "last", "--note", "Too little")
    assert ran.code == 0
    assert "Too little" in ran.out
    assert (tmp_path / "paid.txt").read_text() == "2\n"


def test_other_steps_finish_before_run_stops_and_no_file_is_needed_after(sim, cli, write):
    path = write("gated.yaml", GATED)
    steps = cli("run", path, "--json").json["steps"]
    assert [step["status"] for step in steps.values()] == ["succeeded", "waiting", "succeeded"]
    path.unlink()
    assert cli("approve", "last").code == 0
    assert len(sim.calls) == 3


def test_a_decision_can_be_left_for_resume(bot, cli):
    cli("run", bot, "Refund me")
    assert "warmfront resume" in cli("approve", "last", "--detach").err
    assert "stopped" in cli("jobs").out
    assert cli("resume", "last").out == "paid\n"


def test_a_cancelled_job_has_nothing_to_approve(bot, cli):
    cli("run", bot, "Refund me")
    assert cli("cancel", "last", "--json").json["cancelled"] is True
    assert cli("approve", "last").code == 3


def test_a_script_that_still_runs_keeps_its_job(bot, cli, client):
    job = client.run(warmfront.load(bot), "Refund me")
    next(event for event in job.events() if event.type == "approval.requested")
    assert cli("approve", job.id).out == "paid\n"
    assert job.result().text == "paid"


def test_chat_asks_first_about_a_turn_left_waiting(bot, cli, monkeypatch):
    assert cli("chat", bot, "--session", "s", stdin="Refund me\n").code == 4
    monkeypatch.setattr(terminal, "can_ask", lambda: True)
    ran = cli("chat", bot, "--session", "s", stdin="y\n")
    assert (ran.code, ran.out) == (0, "paid\n")


def test_in_a_cluster_the_workers_do_the_work(sim, cli, cluster, write, monkeypatch):
    monkeypatch.setenv("WARMFRONT_REDIS_URL", cluster.url)
    job = cli("run", write("gated.yaml", GATED), "--detach").out.strip()
    cluster.start_inner_worker()
    assert cli("resume", job).code == 4
    assert cli("reject", job, "--json").json["failure"]["kind"] == "rejected"
