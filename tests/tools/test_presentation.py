import random

import msgspec
import pytest
from hypothesis import given, seed, settings, strategies as st

from warmfront.shared.definitions.policies import ToolPolicy
from warmfront.shared.definitions.tools import Tool
from warmfront.shared.records.messages import ToolDef
from warmfront.workers.tools.discovery.directory import HEADING, MAX_CHARS
from warmfront.workers.tools.discovery.presentation import choose_favourites, present

FIRST = "Look up one record in the archive by its number."
LONG = f"{FIRST} Mind that {'the archive is slow and ' * 22}so on."
BASE = Tool("base", LONG)


def make(name, **fields):
    return BASE.model_copy(update={"name": name, **fields})


def many(count, source="crm"):
    prefix = f"{source}__" if source else ""
    return [make(f"{prefix}get_record_{n:04}", source=source) for n in range(count)]


def show(tools, tier="large", channel=None, trust="user", favourites=(), **policy):
    return present(
        tools, ToolPolicy(**policy), tier=tier, channel=channel, trust=trust, favourites=favourites
    )


def loaded(shown):
    return {tool.name: tool for tool in shown.tools if not tool.deferred}


@pytest.mark.parametrize("tier", ["small", "medium", "large"])
def test_a_small_set_stays_as_written(tier):
    tools = [make(f"tool_{n:02}", read_only=True, summary="Short.") for n in range(14)]
    shown = show(tools, tier, favourites={"tool_01"})
    assert 2_200 <= sum(tool.tokens for tool in shown.tools) < 2_400
    assert shown.tools == tuple(ToolDef(t.name, LONG, {"type": "object"}) for t in tools)
    assert shown.index == ""


def test_rules_apply_to_a_small_set_and_the_index_keeps_to_trust():
    tools = [make("wipe", trust="admin"), make("react", channels=("chat",)), make("a"), make("b")]
    shown = show(tools, channel="mail", never_load=["b"], always_load=["wipe"])
    assert list(loaded(shown)) == ["a"]
    assert shown.index == f"{HEADING}\n- b, react"
    assert list(loaded(show(tools, channel="chat", trust="admin"))) == ["a", "b", "react", "wipe"]
    assert show(tools[:1]).index == ""


def test_an_exact_name_outranks_a_pattern():
    tools = [make("git_log"), make("git_push")]
    assert list(loaded(show(tools, always_load=["git_log"], never_load=["git_*"]))) == ["git_log"]
    assert list(loaded(show(tools, always_load=["git_*"], never_load=["*push"]))) == ["git_log"]


def test_without_favourites_own_tools_are_loaded_if_they_all_fit():
    assert list(loaded(show([*many(60), make("own")]))) == ["own"]
    assert loaded(show(many(60, source=None))) == {}


def test_a_large_set_loads_favourites_and_pinned_tools():
    shown = show([*many(60), make("own")], favourites={"crm__get_record_0007"}, always_load=["own"])
    assert list(loaded(shown)) == ["crm__get_record_0007", "own"]
    assert shown.index.startswith(f"{HEADING}\n- crm: get_record_0000, get_record_0001, ")
    assert "0007" not in shown.index
    assert shown.tools[0] == ToolDef("crm__get_record_0000", LONG, {"type": "object"}, True)


def test_favourites_keep_to_the_allowance_and_the_tier():
    tools = [tool.model_copy(update={"summary": "Short."}) for tool in many(400)]
    names = {tool.name for tool in tools}
    assert 5_900 < sum(t.tokens for t in loaded(show(tools, favourites=names)).values()) <= 6_000
    assert len(loaded(show(tools, "medium", favourites=names))) == 40
    assert len(loaded(show(tools, "small", favourites=names))) == 15
    assert len(loaded(show(tools, defer_above_tokens=None))) == 400


@pytest.mark.parametrize("sources", [1, 30, 2_500])
def test_the_index_is_bounded(sources):
    tools = [tool for n in range(sources) for tool in many(5_000 // sources, f"server{n}")]
    index = show(tools).index
    assert len(index) <= MAX_CHARS
    if sources == 1:
        assert index == f"{HEADING}\n- server0: 5000 tools for record"


def test_auto_shortens_only_what_costs_no_extra_call():
    own = [
        make("read", read_only=True),
        make("write", description=f"Change it. {LONG}"),
        make("summed", description=f"Other work. {LONG}", summary="Mine."),
        make("brief", description="Nearly short enough. " * 8, read_only=True),
    ]
    shown = loaded(show([*own, *many(60)], never_load=["*0000"]))
    assert (shown["read"].description, shown["read"].guide) == (FIRST, LONG)
    assert (shown["summed"].description, shown["summed"].guide) == ("Mine.", own[2].description)
    assert (shown["write"].guide, shown["brief"].guide) == ("", "")
    assert not any(t.guide for t in show([*own, *many(60)], lean=False).tools)
    assert loaded(show(own[1:2], lean=True))["write"].description == f"Change it. {FIRST}"


def test_look_alikes_get_a_hint():
    tools = [make(f"get_{a}", description=f"{LONG} {a.title()} only.") for a in ("open", "paid")]
    assert [tool.description for tool in show(tools, lean=True).tools] == [
        f"{FIRST} Unlike get_paid: open.",
        f"{FIRST} Unlike get_open: paid.",
    ]


def test_small_models_get_pruned_schemas():
    note = "Which of the fields to return. " * 4
    properties = {"id": {"description": "Its id."}, "description": {"description": note}}
    schema = {"type": "object", "properties": properties, "required": ["id"]}
    tools = [Tool("own", "Get it.", schema), *many(60)]
    own = loaded(show(tools, "small"))["own"]
    assert own.input_schema["properties"] == {"id": {"description": "Its id."}, "description": {}}
    assert own.guide == f"Optional parameters:\n- description: {note}"
    assert loaded(show(tools))["own"].input_schema == schema


@seed(1)
@settings(max_examples=40, deadline=None, database=None)
@given(
    st.lists(st.tuples(st.text(max_size=60), st.sampled_from([None, "a", "b"])), max_size=25),
    st.sampled_from(["small", "large"]),
    st.randoms(),
)
def test_any_order_gives_the_same_bytes(specs, tier, chance):
    tools = [
        make(f"t{n}", description=text * 9, source=source) for n, (text, source) in enumerate(specs)
    ]
    favourites = [tool.name for tool in tools[::2]]
    policy = {"defer_above_tokens": 300, "lean": True}
    one = show(tools, tier, favourites=favourites, **policy)
    other = show(chance.sample(tools, len(tools)), tier, favourites=favourites[::-1], **policy)
    assert msgspec.json.encode(one) == msgspec.json.encode(other)
    assert [tool.name for tool in one.tools] == sorted(tool.name for tool in tools)
    assert all(len(tool.description) < 150 for tool in loaded(one).values())


def test_favourites_change_once_that_repays_a_new_prefix():
    none = frozenset()
    assert choose_favourites(0, {}, frozenset("a")) == {"a"}
    assert choose_favourites(1, {"a": 1, "b": 1}, none) == none
    assert choose_favourites(5, {"a": 5, "b": 5}, none) == {"a", "b"}
    assert choose_favourites(100, {"a": 90, "b": 5}, none) == {"a"}
    assert choose_favourites(100, {"a": 90}, frozenset("ab")) == {"a"}
    for current in (none, frozenset("a")):
        assert choose_favourites(100, {"a": 20}, current) == current


def test_steady_use_rarely_changes_the_favourites():
    chance = random.Random(1)
    shares = {"a": 0.9, "b": 0.5, "c": 0.2, "d": 0.17, "e": 0.15, "f": 0.02}
    history, sets = [], [frozenset()]
    for _ in range(500):
        history.append({name for name, share in shares.items() if chance.random() < share})
        recent = history[-100:]
        counts = {name: sum(name in used for used in recent) for name in shares}
        if (chosen := choose_favourites(len(recent), counts, sets[-1])) != sets[-1]:
            sets.append(chosen)
    assert {"a", "b"} <= sets[-1] <= set("abcde")
    assert len(sets) <= 6
