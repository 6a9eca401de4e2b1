import re

import pytest
from hypothesis import given, seed, settings, strategies as st
from mcp import types

from warmfront.shared.definitions.mcp import McpServer
from warmfront.workers.tools.mcp.convert import output_of, tool_name, tools_from

NAMES = st.text("a_.-1é", min_size=1, max_size=4) | st.text(min_size=1, max_size=90)


def converted(*listed, **options):
    return tools_from(McpServer("lab", command="x", **options), listed, lambda name: str)


def remote(name, **schema):
    return types.Tool(name=name, input_schema={"type": "object", **schema})


@seed(1)
@settings(max_examples=60, deadline=None, database=None)
@given(st.sets(NAMES, max_size=8), st.sets(NAMES, max_size=8))
def test_names_are_legal_and_unique_across_servers(servers, tools):
    names = {tool_name(server, tool) for server in servers for tool in tools}
    assert len(names) == len(servers) * len(tools)
    assert all(re.fullmatch(r"[a-zA-Z][a-zA-Z0-9_-]{0,63}", name) for name in names)


def test_only_altered_names_get_a_hash():
    assert tool_name("git-hub", "get_me") == "git-hub__get_me"
    assert re.fullmatch(r"git__get_me_[0-9a-f]{8}", tool_name("git", "get.me"))
    assert tool_name("a__b", "c") != tool_name("a", "b__c")


def test_the_order_of_tools_and_keys_does_not_matter():
    one = converted(remote("b", properties={"x": {}, "y": {}}), remote("a"))
    other = converted(remote("a"), remote("b", properties={"y": {}, "x": {}}))
    assert [t.model_dump_json() for t in one] == [t.model_dump_json() for t in other]


def test_a_broken_tool_is_left_out(caplog):
    assert [t.name for t in converted(remote("bad", required=5), remote("ok"))] == ["lab__ok"]
    assert "left out 'bad'" in caplog.text


def test_older_schema_dialects_are_upgraded():
    page = {"type": "integer", "minimum": 0, "exclusiveMinimum": True}
    pair = {"type": "array", "items": [page], "additionalItems": False}
    (tool,) = converted(remote("a", properties={"pair": pair}, **{"$schema": "draft-04"}))
    first = {"type": "integer", "exclusiveMinimum": 0}
    assert tool.input_schema == {
        "type": "object",
        "properties": {"pair": {"type": "array", "prefixItems": [first], "items": False}},
    }


def test_approval_by_pattern():
    tools = converted(remote("drop_table"), remote("select"), approval=["drop_*"])
    assert [t.approval for t in tools] == [True, False]


def test_other_kinds_of_content_become_text():
    text = types.TextResourceContents(uri="file:///a", text="alpha")
    content = [
        types.EmbeddedResource(resource=text),
        types.ResourceLink(name="b", uri="file:///b"),
        types.AudioContent(data="AAAA", mime_type="audio/wav"),
    ]
    lines = output_of(types.CallToolResult(content=content)).splitlines()
    assert lines[:2] == ["alpha", "[b: file:///b]"]
    assert lines[2].startswith("[Not shown. An attachment is audio/wav")
    assert output_of(types.CallToolResult(content=[], structured_content={"n": 1})) == '{"n": 1}'


def test_secrets_stay_out_of_repr_and_messages():
    key = {"Authorization": "Bearer s3cret-one"}
    server = McpServer("a", url="https://example.com/?k=s3cret-two", headers=key)
    assert "s3cret" not in repr(server) + repr(McpServer("a", command="x", args=["s3cret"]))
    assert server.redact("s3cret-one or s3cret-two") == "*** or ***"


@pytest.mark.parametrize(
    ("fields", "problem"),
    [
        ({}, "either a command or a url"),
        ({"command": "x", "url": "https://example.com"}, "either a command or a url"),
        ({"url": "s3cret.example.com"}, "must begin with http"),
        ({"url": "https://example.com", "env": {"A": "s3cret"}}, "go with a command"),
        ({"command": "x", "headers": {"A": "s3cret"}}, "go with a url"),
        ({"url": "https://example.com", "headers": {"A": "s3cret\n"}}, "printable ASCII"),
    ],
)
def test_wrong_declarations(fields, problem):
    with pytest.raises(ValueError, match=problem) as raised:
        McpServer("a", **fields)
    assert "s3cret" not in str(raised.value)
