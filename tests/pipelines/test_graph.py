import pytest
from hypothesis import example, given, strategies as st

from support.pipelines import bare_agent, pipeline
from warmfront import InvalidRequest, Step
from warmfront.orchestrator.graph import sharing, templates
from warmfront.orchestrator.graph.checks import check
from warmfront.orchestrator.graph.order import Graph

clerk = bare_agent()
TYPED = {"type": "object", "properties": {"size": {"type": "integer"}}}


def step(name, task="Go.", *needs, **fields):
    return Step(name, agent=clerk, task=task, needs=needs, **fields)


MISTAKES = {
    "cycle: a -> b -> a": [step("a", "Go.", "b"), step("b", "Go.", "a")],
    "cycle: a -> a": [step("a", "Go.", "a")],
    "needs 'markt'.*Did you mean 'market'": [step("market"), step("b", "Go.", "markt")],
    "'a': another step has this name": [step("a"), step("a")],
    "'a': The input 'tiker' is missing. Did you mean 'ticker'": [step("a", "{{tiker}}")],
    "'b': it uses 'a', so it must list": [step("a"), step("b", "{{a}}")],
    "'a' has no output type": [step("a"), step("b", "{{a.size}}", "a")],
    "no field 'sise'. Did you mean 'size'": [step("a", output=TYPED), step("b", "{{a.sise}}", "a")],
    "'ticker' is both an input and a step": [step("ticker")],
    "'a': its task is empty": [step("a", " ")],
    "'ticker' is not one": [step("a", "{{item}}", map_over="ticker")],
    "'a.size' is not one": [step("a", output=TYPED), step("b", "{{item}}", "a", map_over="a.size")],
    "maps over 'a'": [step("a"), step("b", "{{item}}", "a", map_over="a")],
    "must use {{item}}": [step("a", "Label it.", map_over="docs")],
    "index 1 of 'docs': item has no field 'id'": [step("a", "{{item.id}}", map_over="docs")],
}


def test_a_mistake_is_refused_at_submit_by_name(client):
    for cause, steps in MISTAKES.items():
        with pytest.raises(InvalidRequest, match=cause):
            client.submit(pipeline(*steps), {"ticker": "X", "docs": [{"id": 1}, {}]})
    with pytest.raises(InvalidRequest, match="items in a map: 100,001"):
        client.submit(pipeline(step("a", "{{item}}", map_over="n")), {"n": [0] * 100_001})
    assert client.jobs() == []


@st.composite
def graphs(draw):
    names = [f"s{n}" for n in range(draw(st.integers(1, 9)))]
    needs = {
        name: draw(st.lists(st.sampled_from(names[:n]), max_size=3)) if n else []
        for n, name in enumerate(names)
    }
    return {name: needs[name] for name in draw(st.permutations(names))}


def ancestors(graph, name):
    return {*graph[name], *(far for near in graph[name] for far in ancestors(graph, near))}


@given(graphs())
def test_each_step_is_in_the_wave_after_its_last_need(graph):
    waves = Graph(pipeline(*(step(name, "Go.", *needs) for name, needs in graph.items()))).waves
    depth = {name: n for n, wave in enumerate(waves) for name in wave}

    assert sum(map(len, waves)) == len(graph)
    assert depth == {n: max((depth[need] + 1 for need in graph[n]), default=0) for n in graph}


@given(graphs(), st.data())
def test_a_task_may_use_its_ancestors_and_no_other_step(graph, data):
    user, used = (data.draw(st.sampled_from(list(graph))) for _ in range(2))
    task = "{{" + used + "}}"
    desk = pipeline(*(step(n, task if n == user else "Go.", *graph[n]) for n in graph))

    if used in ancestors(graph, user):
        check(desk, {})
    else:
        with pytest.raises(InvalidRequest, match="must list"):
            check(desk, {})


BRACED = st.lists(st.sampled_from(["{{", "}}", "a", "item", "\\", " ", "\n", "."])).map("".join)


@given(BRACED, BRACED)
def test_a_value_is_never_a_template(first, second):
    filled = templates.fill("{{a}}{{ b }}", {"a": first, "b": second}.__getitem__)
    assert filled == first + second


@given(st.integers(0, 300), BRACED, BRACED)
@example(0, "{{a\n}}", "")
def test_a_maps_task_splits_without_changing_what_it_says(length, before, after):
    task = "x" * length + before + " {{item}}" + after
    opening, rest = templates.split_before_item(task)

    assert "item" not in map(templates.root_of, templates.paths_in(opening))
    filled = [templates.fill(part, str.upper) for part in (opening, rest, task)]
    assert filled[0] + filled[1] == filled[2]


PARAGRAPHS = st.lists(
    st.sampled_from(["Cite. " * 60, "Check.\n" * 50, "Be brief.", " "]), max_size=4
)


@given(st.lists(st.tuples(PARAGRAPHS, st.sampled_from(["", "A role."]), st.booleans()), min_size=1))
def test_sharing_loses_none_of_an_agents_instructions(cast):
    agents = {
        str(n): bare_agent(instructions="".join(parts), role=role, output=TYPED if typed else None)
        for n, (parts, role, typed) in enumerate(cast)
    }
    system_prompts = sharing.system_prompts(agents, dict.fromkeys(agents, 1))

    commons = {}
    for ref, one in agents.items():
        assert system_prompts[ref].common + system_prompts[ref].role == one.system_text
        assert "A role." not in system_prompts[ref].common
        if one.instructions.strip():
            assert (
                commons.setdefault(one.instructions, system_prompts[ref].common)
                == system_prompts[ref].common
            )
