import sys

import pytest

from support.scripts import agent, prose, replies
from support.waiting import events_of
from warmfront import Compaction, ContextPolicy, JobFailed, McpServer, Tool, ToolPolicy
from warmfront.simulator import ToolCall

TIME_SERVER = McpServer("time", command=sys.executable, args=["-m", "mcp_server_time"])


def catalogue(ran):
    def make(n):
        description = f"Handles matters of kind{n}. {prose(150, 'detail')}"
        return Tool(f"action_{n}", description, function=lambda: ran.append(n))

    return [make(n) for n in range(200)]


def discover(query):
    return ToolCall("discover_tools", {"query": query})


def test_a_discovered_tool_runs_and_the_prefix_stays_cached(client, sim):
    ran = []
    sim.script = replies(discover("matters of kind77"), ToolCall("action_77", {}))
    client.run(agent(tools=catalogue(ran)), "Go.").result(30)

    first, second, _ = sim.calls
    assert (ran, sim.rejections) == ([77], [])
    assert first.prompt < 3000
    assert ("action_77" in first.request.tools, "action_77" in second.request.tools) == (
        False,
        True,
    )
    assert second.cache_read == first.prompt


def test_a_tool_with_side_effects_does_not_run_undiscovered(client, sim):
    ran = []
    sim.script = replies(ToolCall("action_5", {}))
    client.run(agent(tools=catalogue(ran)), "Go.").result(30)
    assert (ran, "discover_tools" in sim.calls[-1].request.tool_results[0].text) == ([], True)


def test_the_tools_that_an_agent_really_uses_come_to_be_loaded(client, sim):
    def script(request):
        if request.tool_results and request.tool_results[0].name == "action_9":
            return "done"
        return ToolCall("action_9", {}) if "action_9" in request.tools else discover("action 9")

    sim.script, busy = script, agent(tools=catalogue([]))
    calls = [client.run(busy, "Go.").result(30).usage.calls for _ in range(12)]
    assert (calls[0], calls[-3:]) == (3, [2, 2, 2])
    assert sim.calls[-2].cache_read > 1500


def test_a_guide_comes_once_before_the_tool_runs_and_again_when_it_is_lost(client, sim):
    sent = []
    guide = f"Never mail the board. {prose(300, 'rule')}"
    mail = Tool("mail", guide, function=lambda: sent.append(1), summary="Send mail.")
    read = Tool("read", function=lambda n: prose(1000, f"page{n}"))
    reading = [ToolCall("read", {"n": n}) for n in range(8)]
    attempts = [ToolCall("mail", {})] * 3
    sim.script = replies(*attempts, *reading, *attempts[:2])
    context = ContextPolicy(
        max_tokens=6000, keep_results=1, compaction=Compaction(keep_recent_messages=2)
    )
    lean = agent(tools=[mail, read], tool_policy=ToolPolicy(lean=True), context=context)
    chat = client.session(lean)
    chat.send("Go.").result(30)

    results = [m for m in chat.history() if m.role == "tool" and "page" not in m.text]
    assert "Never mail" not in sim.calls[0].request.text
    assert [r.is_error for r in results] == [True, False, False, True, False]
    assert ["Never mail" in r.text for r in results] == [True, False, False, True, False]
    assert len(sent) == 3


def test_a_small_window_gets_a_core_set(open_client, sim):
    client = open_client(models={"claude-sonnet-5-6": {"window": 32_000}})
    tools = [Tool(f"t{n}", prose(100), function=lambda: "") for n in range(40)]
    client.run(agent(tools=tools), "Go.").result(30)
    assert "discover_tools" in sim.calls[0].request.tools
    assert len(sim.calls[0].request.tools) <= 17


def test_a_public_mcp_server_works_through_the_loop(open_client, sim):
    client = open_client(mcp_servers=[TIME_SERVER])
    sim.script = replies(ToolCall("time__get_current_time", {"timezone": "Asia/Tokyo"}))
    client.session(agent(mcp_servers=["time"]), "s").send("When?").result(60)
    assert "+09:00" in sim.calls[-1].request.tool_results[0].text
    stored = b"".join(map(client.store.db.client.get, client.store.db.client.keys("wf:blob:*")))
    assert b"mcp_server_time" not in stored

    down = open_client(mcp_servers=[McpServer("time", command=sys.executable, args=["-c", ""])])
    later = down.session(agent(mcp_servers=["time"]), "s").send("And now?")
    later.result(60)
    assert sim.calls[-1].cache_read == sim.calls[-2].prompt
    assert events_of(later, "mcp.unavailable")[0].data["server"] == "time"
    with pytest.raises(JobFailed, match="MCP server 'time' is unavailable"):
        down.run(agent(mcp_servers=["time"]), "A new session.").result(60)
