import json
from xml.etree import ElementTree

import pytest

from support.scripts import agent, calls_to, prose, replies
from support.transcripts import reading_run
from warmfront import Tool

PLAIN = "context.editing=false,cache.keep_alive=false,cache.pad=false,cache.ttl="


def runs_of(ran, model=0):
    assert ran.code == 0, ran.err
    return {run["settings"]: run for run in ran.json["models"][model]["runs"]}


def test_a_long_run_is_cheaper_and_pays_for_what_it_has_to_look_up(cli, write, tmp_path):
    path = write("run.json", json.dumps(reading_run(70, tokens=2000, recalls_at=(60, 65))))
    ran = cli("replay", path, "--json", "--chart", "bill.svg", "--compare", "context.editing=no")
    ours, unedited = runs_of(ran).values()
    plain = ran.json["models"][0]["plain_usd"]["5m"]

    assert ran.json["steps"] == 71
    assert ours["usd"] < unedited["usd"] and ours["savings"]["editing"] > 0
    assert sum(ours["savings"].values()) == pytest.approx(plain - ours["usd"])
    assert (ours["lookup_share"], unedited["lookup_share"]) == (2 / 71, 0)
    texts = list(ElementTree.parse(tmp_path / "bill.svg").getroot().itertext())
    assert "Warmfront, context.editing=no" in texts and f"${plain:.2f}" in texts


def test_the_plain_loops_bill_is_what_the_simulator_charges_for_one(cli, write):
    for name in "ab":
        write(f"logs/{name}.json", json.dumps(reading_run(6, seconds=[5, 400, 4000], label=name)))
    ran = cli("replay", "logs", "--json", "--compare", f"{PLAIN}5m", "--compare", f"{PLAIN}1h")
    runs = runs_of(ran)

    for ttl, usd in ran.json["models"][0]["plain_usd"].items():
        assert runs[PLAIN + ttl]["usd"] == pytest.approx(usd, rel=0.02)


@pytest.mark.parametrize("model", ["claude-opus-4-6", "gemini-3.8-flash"])
def test_deferred_tools_are_discovered_and_the_users_settings_are_left_alone(
    cli, write, monkeypatch, tmp_path, model
):
    monkeypatch.setenv("WARMFRONT_REDIS_URL", f"unix://{tmp_path}/none.sock")
    monkeypatch.setenv("WARMFRONT_BUDGET__USD_PER_DAY", "0.00001")
    many = [{"name": f"a{n}", "description": prose(200, f"job{n}")} for n in range(60)]
    run = write("run.json", json.dumps(reading_run(3, tool="zebra.read")))
    tools = write("tools.json", json.dumps(many))
    never = "tool_policy.never_load=[zebra*, a1]"
    ran = cli("replay", run, "--tools", tools, "--model", model, "--compare", never, "--json")

    assert runs_of(ran)[never]["tool_searches"] == 1
    assert runs_of(ran)[never]["savings"]["deferral"] > 0
    assert not (tmp_path / "home").exists()


def test_a_session_of_our_own_is_replayed_from_its_export(cli, client, sim):
    sim.script = replies(*calls_to("fetch", 2))
    fetch = Tool("fetch", "", {}, lambda n: prose(50, f"page{n}"))
    client.session(agent(tools=[fetch]), id="s").send("Read.").result()
    assert cli("export", "s", "--session", "-o", "s.jsonl").code == 0

    ran = cli("replay", "s.jsonl", "--each")
    assert ran.code == 0 and ran.out.startswith("1 conversation, 3 steps.")
    assert "s.jsonl" in ran.out and "Warmfront, defaults" in ran.out


def test_calls_that_do_not_fit_their_tool_are_counted(cli, write):
    tools = [{"name": "read", "input_schema": {"required": ["path"]}}]
    ran = cli("replay", write("run.json", json.dumps(reading_run(2) | {"tools": tools})))
    assert ran.code == 0 and "refused 2 recorded calls" in ran.out


def test_a_run_that_the_loop_stops_is_reported_and_played_on(cli, write):
    run = reading_run(12)
    for message in run["messages"][1:-1]:
        block = message["content"][0]
        block |= {"input": {}} if "input" in block else {"content": "Not yet."}
    ran = cli("replay", write("poll.json", json.dumps(run)))
    assert ran.code == 1 and "poll.json, step 11" in ran.err and "Warmfront" in ran.out


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["missing.json"], "no such file"),
        (["--compare", "context.min_token=1"], "context.min_token"),
        (["--compare", "model=x"], "is not a setting"),
        (["--model", "claude-sonet-5-6"], "Did you mean"),
        (["--kind", "read=reader"], "A kind is one of"),
        (["--chart", "bill.png"], ".svg"),
        (["--tools", "run.json"], "a list of tools"),
    ],
)
def test_mistakes_are_named(cli, write, arguments, said):
    ran = cli("replay", write("run.json", json.dumps(reading_run(1))), *arguments)
    assert ran.code == 2 and said in ran.err
