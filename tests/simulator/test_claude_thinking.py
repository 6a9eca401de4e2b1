import anthropic
import pytest

from warmfront.simulator import Reply, ToolCall

SONNET = "claude-sonnet-5-6"
BOUND = "bound to a different conversation"


def user(content):
    return {"role": "user", "content": content}


def without_thinking(messages, *replies):
    """The conversation without the thinking of the numbered replies."""
    return [
        m | {"content": m["content"][1:]} if i % 2 and i // 2 in replies else m
        for i, m in enumerate(messages)
    ]


@pytest.fixture
def create(claude):
    def create(messages, **options):
        return claude.messages.create(
            messages=messages, **{"model": SONNET, "max_tokens": 2_000, **options}
        )

    return create


@pytest.fixture
def converse(create):
    def converse(turns, messages=None, **options):
        messages = list(messages or [user("zero")])
        for _ in range(turns):
            reply = create(messages, **options)
            content = [block.model_dump() for block in reply.content]
            messages += [{"role": "assistant", "content": content}, user("next")]
        return messages

    return converse


def test_an_edit_invalidates_the_thinking_after_it(create, converse):
    messages = converse(3)
    assert messages[1]["content"][0]["thinking"] == ""
    edited = [*messages[:2], user("edited"), *messages[3:]]
    with pytest.raises(anthropic.BadRequestError, match=f"messages.3.content.0.*{BOUND}"):
        create(edited)
    with pytest.raises(anthropic.BadRequestError, match=BOUND):
        create(messages, system="new")
    create(converse(1, without_thinking(edited, 1, 2)))


def test_markers_settings_and_unused_deferred_tools_are_not_bound(create, converse):
    tool = {"name": "a", "input_schema": {"type": "object", "properties": {}}}
    messages = converse(2, tools=[tool])
    messages[0] = user([{"text": "zero", "type": "text", "cache_control": {"type": "ephemeral"}}])
    reordered = {"input_schema": {"properties": {}, "type": "object"}, "name": "a"}
    deferred = tool | {"name": "b", "defer_loading": True}
    create(messages, tools=[reordered, deferred], output_config={"effort": "low"})


def test_thinking_may_go_from_either_end_of_the_chain_only(create, converse):
    messages = converse(3)
    for gone in [(0,), (2,), (0, 2), (0, 1, 2)]:
        create(without_thinking(messages, *gone))
    with pytest.raises(anthropic.BadRequestError, match=BOUND):
        create(without_thinking(messages, 1))
    for gone in (0, 2):
        continued = converse(1, without_thinking(messages, gone))
        with pytest.raises(anthropic.BadRequestError, match=BOUND):
            create([*messages, *continued[len(messages) :]])


def test_an_altered_block_is_refused_on_any_model(sim, create, converse):
    sim.queue(Reply("yes", thinking="because"))
    messages = converse(1, model="claude-opus-5")
    create([user("edited"), *messages[1:]], model="claude-opus-5")
    messages[1]["content"][0]["thinking"] = "altered"
    with pytest.raises(anthropic.BadRequestError, match="Invalid `signature`"):
        create(messages, model="claude-opus-5")


def test_earlier_thinking_is_input_unless_it_is_dropped(sim, claude, create, converse):
    sim.script = lambda request: Reply("text", thinking="t" * 400)
    messages = converse(1, thinking={"type": "adaptive", "display": "omitted"})
    assert create(messages).usage.input_tokens == 103
    assert create(messages, model="claude-opus-5-6").usage.input_tokens == 3
    haiku = {"model": "claude-haiku-4-5"}
    assert create(converse(1, **haiku), **haiku).usage.input_tokens == 3

    reply = claude.beta.messages.create(
        model=SONNET,
        max_tokens=200,
        messages=[user("edit"), *messages[1:]],
        betas=["thinking-binding-controls-2026-08-01"],
        thinking={"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "drop_block"}},
    )
    assert reply.usage.input_tokens == 3
    assert [(t.path, t.reason) for t in reply.input_transformations] == [
        ("messages.1.content.0", "prefix_binding_mismatch")
    ]


def test_an_open_tool_round_keeps_its_budgeted_thinking(sim, create):
    options = {"model": "claude-haiku-4-5", "thinking": {"type": "enabled", "budget_tokens": 1024}}
    sim.queue(ToolCall("quote"))
    reply = create([user("go")], **options)
    result = {"type": "tool_result", "tool_use_id": reply.content[-1].id, "content": "1"}
    messages = [user("go"), reply.to_param(), user([result])]
    create(messages, **options)
    with pytest.raises(anthropic.BadRequestError, match="must start with its thinking"):
        create(without_thinking(messages, 0), **options)
