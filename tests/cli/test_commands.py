import csv
import json
import subprocess
import sys

import pytest

from warmfront import Agent, Budget, Tenant
from warmfront.simulator import Fault, Reply

HOSTILE = "[bold]x[/nope] :smile: \x1b]0;title\x07\x1b[2J\x9b31m\rover"


def test_help_loads_nothing_heavy():
    code = "import sys, warmfront.orchestrator.cli as c\ntry: c.main(['--help'])\n"
    code += "finally: print(*sys.modules)"
    out = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert "doctor" in out
    assert not {"pydantic", "redis", "celery", "rich.console", "yaml"} & set(out.split())


def test_version(cli):
    assert cli("--version").out.startswith("warmfront 0.")


def test_a_job_is_run_listed_shown_traced_and_deleted(sim, cli, agent_file):
    sim.queue("Four.")
    ran = cli("run", agent_file, "-", "--label", "team=a", "--tenant", "acme", stdin="2 + 2?")
    assert (ran.code, ran.out) == (0, "Four.\n")
    assert "2 + 2?" in sim.calls[0].request.user_text

    [job] = cli("jobs", "--label", "team=a", "--status", "succeeded", "--json").json
    assert job["usage"]["usd"] == pytest.approx(sim.usd)
    assert job["id"] in cli("jobs").out
    assert cli("jobs", "--tenant", "other", "--json").json == []
    assert "Four." in cli("show", job["id"]).out
    assert "model.request.completed step" in cli("trace", "last").out
    assert (
        json.loads(cli("trace", "last", "--json").out.splitlines()[-1])["type"] == "job.succeeded"
    )
    assert "tenant acme" in cli("budgets").out
    assert "Did you mean 'helper'?" in cli("show", "last", "--step", "helpr").err

    assert cli("delete", job["id"]).code == 2
    assert cli("delete", job["id"], "unknown", "--yes").code == 3
    assert cli("delete", job["id"], "--yes", "--json").json == {"deleted": [job["id"]]}
    assert cli("show", job["id"]).code == 3


def test_a_models_text_stays_text(sim, cli, map_file, tmp_path):
    answers = {"zero": HOSTILE, "one": "=SUM(A1:A2)", "two": " @x;=1+1"}
    sim.script = lambda request: answers[request.user_text.split()[-1]]
    docs = json.dumps([{"text": name, "n": -1} for name in answers])
    ran = cli("run", map_file, "-i", f"docs:={docs}", "--label", f"a={HOSTILE[:16]}")
    shown = cli("show", "last")
    assert "sort: succeeded 3 of 3" in ran.err
    assert "[bold]x[/nope] :smile: \\x1b]0;title" in shown.out
    for text in (ran.out, ran.err, shown.out, cli("export", "last", "--format", "csv").out):
        assert not set(text) & set("\x1b\x07\x9b\r")
    assert cli("show", "last", "--json").json["data"][0] == HOSTILE

    assert cli("export", "last", "-o", "out.csv").code == 0
    with open(tmp_path / "out.csv", encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [(row["input.text"], row["input.n"], row["text"]) for row in rows[1:]] == [
        ("one", "-1", "'=SUM(A1:A2)"),
        ("two", "-1", "' @x;=1+1"),
    ]


def test_resume_runs_only_the_item_that_failed(sim, cli, map_file, write):
    write("docs.csv", "text\ngood\nbad\n")
    refusal = Reply(stop_reason="refusal")
    sim.script = lambda request: refusal if "Sort bad" in request.text else "fine"
    ran = cli("run", map_file, "-i", "docs=@docs.csv")
    assert (ran.code, ran.out) == (1, "")
    assert "warmfront resume" in ran.err
    assert [row["status"] for row in cli("export", "last").json] == ["succeeded", "failed"]

    before, sim.script = len(sim.calls), lambda request: "mended"
    resumed = cli("resume", "last", "--json")
    assert (resumed.code, resumed.json["data"]) == (0, ["fine", "mended"])
    assert len(sim.calls) == before + 1


def test_a_job_over_budget_goes_on_with_a_larger_one(sim, cli, write):
    path = write("a.yaml", "name: a\nmodel: claude-haiku-5-5\nbudget: {usd_per_run: 0.000001}\n")
    ran = cli("run", path, "Hello")
    assert ran.code == 5
    assert "--budget usd_per_run=AMOUNT" in ran.err
    assert "Did you mean 'usd_per_run'?" in cli("resume", "last", "--budget", "usd_per_rn=1").err
    assert cli("resume", "last", "--budget", "usd_per_run=1").code == 0


def test_chat_remembers_across_commands(sim, cli, agent_file):
    sim.queue("Hello, Kim.", "Noted.", "Kim.")
    first = cli("chat", agent_file, "--session", "s", stdin="I am Kim\n\nRemember\n/exit\nlost\n")
    assert (first.code, first.out) == (0, "Hello, Kim.\nNoted.\n")
    assert cli("chat", agent_file, "--session", "s", "--json", stdin="Who?").json["text"] == "Kim."
    assert "I am Kim" in sim.calls[-1].request.text
    assert [row["role"] for row in cli("export", "s", "--session").json] == [
        "user",
        "assistant",
    ] * 3
    assert cli("trace", "s", "--session").out.count("model.request.completed") == 3
    assert cli("delete", "s", "--session", "-y").code == 0
    assert cli("export", "s", "--session").code == 3


def test_a_refused_key_fails_the_command(sim, cli, agent_file):
    sim.queue(Fault.bad_key())
    ran = cli("run", agent_file, "Hello", "--json")
    assert (ran.code, ran.json["failure"]["kind"]) == (1, "credentials")


@pytest.mark.parametrize(
    ("arguments", "code", "says"),
    [
        (["run", "gone.yaml"], 2, "gone.yaml: Cannot read it"),
        (["run", "agent.yaml"], 2, "takes a task"),
        (["run", "map.yaml", "hello"], 2, "takes no task"),
        (["run", "map.yaml", "-i", "docs=a,b"], 2, "needs a list"),
        (["run", "agent.yaml", "x", "--detach"], 2, "needs a cluster"),
        (["run", "agent.yaml", "x", "--label", "team"], 2, "NAME=VALUE"),
        (["run", "agent.yaml", "x", "--timeout", "-1"], 2, "timeout"),
        (["chat", "map.yaml"], 2, "is a pipeline"),
        (["show", "last"], 3, "no jobs"),
        (["approve", "nothing"], 3, "no job"),
        (["export", "last", "-o", "out.xlsx"], 2, ".csv"),
        (["worker", "--app", "gone"], 2, "No module named 'gone'"),
        (["demo", "--model", "claude-sonet-5-6"], 2, "Did you mean 'claude-sonnet-5-6'?"),
        (["demo", "--live"], 2, "ANTHROPIC_API_KEY"),
    ],
)
def test_a_mistake_gets_a_message_and_a_code(
    cli, agent_file, map_file, monkeypatch, arguments, code, says
):
    monkeypatch.setattr("warmfront.monitoring.logs.configure_logging", lambda *_: None)
    ran = cli(*arguments)
    assert (ran.code, ran.out) == (code, "")
    assert says in ran.err


def test_doctor_finds_what_would_lose_data(client, cli, monkeypatch):
    def statuses():
        ran = cli("doctor", "--json")
        return ran.code, {f["check"]: f["status"] for f in ran.json if f["status"] != "ok"}

    assert statuses() == (0, {})
    client.store.db.command("CONFIG", "SET", "maxmemory-policy", "allkeys-lru")
    client.store.db.command("CONFIG", "SET", "appendonly", "no")
    monkeypatch.setenv("WARMFRONT_REDIS_URL", client.store.db.url)
    monkeypatch.setenv("WARMFRONT_CONCURENCY", "4")
    assert statuses() == (
        1,
        {
            "settings": "warning",
            "persistence": "warning",
            "eviction": "problem",
            "archive": "warning",
            "workers": "problem",
        },
    )
    assert "simulated" not in cli("doctor").out


def test_an_absent_redis_has_its_own_code(cli, monkeypatch, tmp_path):
    monkeypatch.setattr("warmfront.orchestrator.backend.Backend.__init__.__defaults__", (None, 0))
    monkeypatch.setenv("WARMFRONT_REDIS_URL", f"unix://{tmp_path}/none.sock")
    ran = cli("jobs")
    assert ran.code == 7
    assert "Cannot reach Redis" in ran.err


def test_budgets_lists_the_fullest_and_jobs_pages_through_a_filter(client, cli, monkeypatch):
    monkeypatch.setattr("warmfront.orchestrator.cli.listing.SHOWN_BUDGETS", 2)
    agent = Agent(name="helper", model="claude-haiku-5-5")
    jobs = []
    for name, cap in (("roomy", 100), ("tight", 0.05), ("ample", 50)):
        jobs.append(client.run(agent, "Hi", tenant=Tenant(name, Budget(usd_per_day=cap))))
        jobs[-1].result(60)
        client.run(agent, "Hi", labels={"env": "test"}).result(60)

    ran = cli("budgets")
    assert ("tenant tight" in ran.out, "roomy" in ran.out) == (True, False)
    assert "For all 9" in ran.err
    filtered = ["jobs", "--status", "succeeded", "--label", "env=test", "--json"]
    every = [job["id"] for job in cli(*filtered).json]
    assert len(every) == 3 and not {job.id for job in jobs} & set(every)
    assert [job["id"] for job in cli(*filtered, "--offset", 1, "--limit", 1).json] == every[1:2]


def test_odd_mistakes_end_in_a_message(cli, write, agent_file):
    write("script.py", "raise SystemExit(0)")
    for arguments, says in [
        (["validate", agent_file, "--app", "script.py"], "script.py, line 1"),
        (["jobs", "--tenant", "caf\udce9"], "printable characters"),
        (["export", "last", "--json", "--format", "csv"], "contradicts"),
    ]:
        ran = cli(*arguments)
        assert (ran.code, says in ran.err) == (2, True), ran.err
