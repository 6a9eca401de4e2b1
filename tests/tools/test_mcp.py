import json
import os
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from support.waiting import wait_until
from warmfront.shared.definitions.mcp import McpServer
from warmfront.shared.errors import InvalidRequest
from warmfront.workers.tools.mcp.hub import McpError, McpHub, McpToolError

SCRIPT = str(Path(__file__).with_name("mcp_server.py"))


def stdio(*args, **options):
    return McpServer("lab", command=sys.executable, args=args or [SCRIPT], **options)


def call(hub, tool, /, **arguments):
    found = next(t for t in hub.tools("lab") if t.name.startswith(f"lab__{tool}"))
    return found.function(**arguments)


def until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def gone(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return True
    return False


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def http_server(port, *flags):
    def listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen([sys.executable, SCRIPT, *flags, str(port)]) as process:
        try:
            until(listening)
            yield
        finally:
            process.kill()


@pytest.fixture(scope="module")
def hub():
    server = stdio(env={"LAB_TOKEN": "s3cret-token"}, approval="writes", trust="user")
    with pytest.MonkeyPatch.context() as patch, closing(McpHub([server])) as hub:
        patch.setenv("ANTHROPIC_API_KEY", "provider-key")
        hub.tools("lab")
        patch.undo()
        yield hub


def test_tools_carry_the_servers_hints_and_the_declared_rules(hub):
    tools = hub.tools("lab")
    assert hub.tools("lab") is tools
    assert [t.name for t in tools] == sorted(t.name for t in tools)
    add, wait = tools[0], tools[-1]
    assert (add.name, add.description, add.source) == ("lab__add", "Add two numbers.", "lab")
    assert (add.read_only, add.idempotent, add.approval, add.trust) == (True, True, False, "user")
    assert (wait.read_only, wait.idempotent, wait.approval) == (False, True, True)


def test_results_are_text_or_text_with_attachments(hub):
    assert call(hub, "add", a=2, b=3) == "5"
    text, dot = call(hub, "picture")
    assert (text, dot.media_type, dot.pixels) == ("A dot.", "image/gif", 1)


def test_an_error_result_raises_without_secrets(hub):
    with pytest.raises(McpToolError, match=r"fail on MCP server 'lab' failed: .*bad \*\*\*$"):
        call(hub, "fail", reason="bad s3cret-token")


def test_a_server_gets_its_own_variables_and_no_provider_key(hub):
    assert call(hub, "env_get", name="LAB_TOKEN") == "s3cret-token"
    assert call(hub, "env_get", name="ANTHROPIC_API_KEY") == "unset"


def test_two_hundred_threads_share_one_connection(hub):
    def work(n):
        return call(hub, "wait", seconds=0.3), call(hub, "add", a=n, b=1)

    start = time.monotonic()
    with ThreadPoolExecutor(200) as pool:
        assert list(pool.map(work, range(200))) == [("done", str(n + 1)) for n in range(200)]
    assert time.monotonic() - start < 20


def test_a_dead_server_is_started_again(hub):
    tools = hub.tools("lab")
    with pytest.raises(McpError, match="'lab' did not answer crash: Connection closed"):
        call(hub, "crash")
    pid = int(call(hub, "pid"))
    os.kill(pid, signal.SIGKILL)
    until(lambda: gone(pid))
    time.sleep(0.1)
    assert tools[0].function(a=1, b=1) == "2"
    assert hub.tools("lab") is tools


def wait_for_change(hub, added, removed):
    wait_until(lambda: {added, removed} & {tool.name for tool in hub.tools("lab")} == {added})


def test_time_out_change_and_close():
    server = stdio(timeout_seconds=0.7)
    with closing(McpHub([server])) as hub:
        before, pid = hub.tools("lab"), int(call(hub, "pid"))
        with pytest.raises(McpError, match=r"'lab' did not answer wait within 0.7 s"):
            call(hub, "wait", seconds=60)
        call(hub, "grow")
        wait_for_change(hub, added="lab__extra", removed="lab__fail")
        assert hub.tools("lab") is not before
        assert call(hub, "extra") == "new"
    assert gone(pid)
    with pytest.raises(McpError, match="'lab' is closed"):
        hub.tools("lab")


@pytest.mark.parametrize("flags", [(), ("--legacy",)])
def test_http_sends_headers_hears_changes_and_survives_a_restart(flags):
    port = free_port()
    server = McpServer("lab", url=f"http://127.0.0.1:{port}/mcp", headers={"X-Key": "open"})
    with closing(McpHub([server])) as hub:
        with http_server(port, *flags):
            assert call(hub, "header", name="x-key") == "open"
            wrong = McpHub([McpServer("lab", url=f"http://127.0.0.1:{port}/other")])
            with closing(wrong), pytest.raises(McpError, match="unavailable: HTTP 404 Not Found"):
                wrong.tools("lab")
            add = hub.tools("lab")[0].function
            call(hub, "grow")
            wait_for_change(hub, added="lab__extra", removed="lab__fail")
        with pytest.raises(McpError, match="MCP server 'lab'"):
            add(a=1, b=2)
        with http_server(port, *flags):
            assert add(a=1, b=2) == "3"
            hub.tools("lab")
            wait_for_change(hub, added="lab__fail", removed="lab__extra")


@pytest.mark.parametrize(
    ("server", "cause"),
    [
        (McpServer("lab", command="no-such-program"), "No such file or directory"),
        (stdio("-c", "pass"), "Connection closed"),
        (stdio("-c", "import sys; sys.stdin.read()", connect_seconds=0.2), "within 0.2 s"),
    ],
)
def test_a_server_that_does_not_start_is_named_with_the_cause(server, cause):
    with closing(McpHub([server])) as hub, pytest.raises(McpError) as raised:
        hub.tools("lab")
    assert str(raised.value).startswith("MCP server 'lab' is unavailable: ")
    assert cause in str(raised.value)


def test_an_unreachable_url_is_not_repeated():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unheard.getsockname()[1]}/mcp?key=s3cret-token"
        with closing(McpHub([McpServer("lab", url=url)])) as hub, pytest.raises(McpError) as raised:
            hub.tools("lab")
    assert str(raised.value) == "MCP server 'lab' is unavailable: All connection attempts failed"
    assert raised.value.__suppress_context__


def test_unknown_and_repeated_names():
    with pytest.raises(McpError, match=r"no MCP server named 'labs'. Did you mean 'lab'"):
        McpHub([stdio()]).tools("labs")
    with pytest.raises(InvalidRequest, match="2 MCP servers are named 'lab'"):
        McpHub([stdio(), stdio()])


def test_the_public_time_server():
    server = McpServer("time", command=sys.executable, args=["-m", "mcp_server_time"])
    with closing(McpHub([server])) as hub:
        convert, current = hub.tools("time")
        answer = convert(source_timezone="UTC", time="12:00", target_timezone="Asia/Tokyo")
    assert (convert.name, current.name) == ("time__convert_time", "time__get_current_time")
    assert json.loads(answer)["time_difference"] == "+9.0h"
