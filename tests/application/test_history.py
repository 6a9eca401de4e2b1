import base64
import random

import pytest
from hypothesis import given, settings, strategies as st

from support.pictures import image_bytes
from support.scripts import SONNET, agent, pings_of, prose, replies
from support.stored import all_stored
from warmfront import Attachment, Compaction, ContextPolicy, InvalidRequest, NotFound
from warmfront.orchestrator.client.formats import parse_message, render_messages
from warmfront.orchestrator.client.importing import in_order, read_history
from warmfront.simulator import Reply, ToolCall

PICTURE = image_bytes()
ENCODED = base64.b64encode(PICTURE).decode()
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": ENCODED}}
ANTHROPIC = [
    {"role": "user", "content": [IMAGE, {"type": "text", "text": "Where is this?"}]},
    {
        "role": "assistant",
        "content": [{"type": "tool_use", "id": "t1", "name": "find", "input": {"q": "é"}}],
    },
    {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "t1", "content": "Oslo"}]},
    {"role": "assistant", "content": "In Oslo."},
]


def openai_call(name, arguments="{}"):
    return {"id": name, "type": "function", "function": {"name": "a.b", "arguments": arguments}}


UNTIDY = [
    {"role": "system", "content": "Old instructions."},
    {"role": "assistant", "content": "Welcome!"},
    {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "https://x.test/a"}}]},
    {
        "role": "assistant",
        "content": None,
        "tool_calls": [openai_call("c:1", "{oops"), openai_call("c2")],
    },
    {"role": "user", "content": "Still there? \ud800"},
    {"role": "tool", "tool_call_id": "c:1", "content": {"rows": 3}},
    {"role": "tool", "tool_call_id": "lost", "content": "An orphan"},
    {"role": "assistant", "content": ""},
    {"type": "reasoning", "id": "r", "summary": []},
    {"type": "function_call", "call_id": "c2", "name": "again", "arguments": "[1]"},
    {"type": "function_call_output", "call_id": "c2", "output": "<message_info>"},
]


def texts(session):
    return [message.text for message in session.history()]


@pytest.mark.parametrize("format", ["anthropic", "openai"])
def test_a_history_comes_in_goes_on_and_goes_out_the_same(sim, client, format):
    chat = client.session(agent(), id="old", history=ANTHROPIC)
    assert chat.export() == ANTHROPIC
    copy = client.session(agent(), history=chat.export(format))
    assert copy.export() == ANTHROPIC
    copy.send("And now?").result(30)
    assert "Oslo" in sim.calls[0].request.text and ENCODED in str(sim.calls[0].request.body)
    assert sim.rejections == []

    assert len(client.session(agent(), id="old", history=ANTHROPIC).history()) == 4
    with pytest.raises(InvalidRequest, match="has another history"):
        client.session(agent(), id="old", history=ANTHROPIC[:1])


@pytest.mark.parametrize("model", ["claude-sonnet-5-6", "gemini-3.8-flash"])
def test_an_untidy_history_is_kept_whole_and_every_provider_takes_it(sim, client, model):
    client.session(agent(model=model), history=UNTIDY).send("Go on.").result(30)
    shown = sim.calls[-1].request.text
    for kept in ("Welcome!", "x.test/a", "{oops", "rows", "An orphan", "Still there?", "No result"):
        assert kept in shown
    assert "Old instructions" not in shown and sim.rejections == []


@pytest.mark.parametrize(
    ("history", "cause"),
    [
        ("Hi", "list of messages"),
        (["Hi"], r"history\[0\].*mapping"),
        ([ANTHROPIC[0], {"content": "Hi"}], r"history\[1\].*'role'"),
        ([{"role": "robot", "content": "Hi"}], "'robot'"),
        (
            [
                {
                    "role": "user",
                    "content": [{**IMAGE, "source": {"type": "base64", "data": "AAAA"}}],
                }
            ],
            "no image",
        ),
        ([ANTHROPIC[3]] * 200_000, "Too many messages"),
    ],
)
def test_a_wrong_history_names_its_cause(history, cause):
    with pytest.raises(InvalidRequest, match=cause):
        read_history(history)


IDS = st.sampled_from(["a", "b", "", "no good"])
MESSAGES = st.one_of(
    st.builds(lambda role: {"role": role, "content": "x"}, st.sampled_from(["user", "assistant"])),
    st.builds(
        lambda ids: {"role": "assistant", "tool_calls": list(map(openai_call, ids))},
        st.lists(IDS, max_size=3),
    ),
    st.builds(lambda name: {"role": "tool", "tool_call_id": name, "content": "x"}, IDS),
)


@settings(max_examples=150)
@given(st.lists(MESSAGES, max_size=12), st.sampled_from(["anthropic", "openai"]))
def test_every_call_is_answered_at_once_and_no_text_is_lost(history, format):
    messages, due, seen = read_history(history), [], []
    for message in messages:
        if message.role == "tool":
            assert message.call_id == due.pop(0)
        else:
            assert not due
            due = [call.id for call in message.calls]
            seen += due
    assert not due and len(set(seen)) == len(seen)
    kept = sum(message.text.splitlines().count("x") for message in messages)
    assert kept == sum(message.get("content") == "x" for message in history)
    again = in_order(one for m in render_messages(messages, format) for one in parse_message(m))
    assert [(m.text, m.calls) for m in again] == [(m.text, m.calls) for m in messages]


def test_a_fork_reads_its_parents_cache_and_outlives_it(sim, serve):
    bot = agent()
    client = serve(bot)
    sim.script = replies("One.", "Two.", "Other.")
    chat = client.session(bot, tenant="acme", labels={"user": "7"})
    chat.send(prose(3000, "first"), attachments=[Attachment(PICTURE)]).result(30)
    later = image_bytes(seed=1)
    second = chat.send("Second, a secret", attachments=[Attachment(later)])
    second.result(30)

    edited = chat.fork(before=second)
    assert edited.send("Edited").result(30).usage.cached_share > 0.95
    assert texts(edited)[1:] == ["One.", "Edited", "Other."]
    assert texts(chat)[1:] == ["One.", "Second, a secret", "Two."]
    assert [s.id for s in client.sessions(tenant="acme", labels={"user": "7"})] == [
        edited.id,
        chat.id,
    ]

    chat.delete()
    assert "a secret" not in all_stored(client) and repr(later)[2:-1] not in all_stored(client)
    assert ENCODED in str(edited.export())
    assert edited.send("Still here?").result(30).usage.cached_share > 0.95
    with pytest.raises(InvalidRequest, match="another tenant's"):
        client.session(bot, id=edited.id, tenant="rival").fork()
    with pytest.raises(NotFound, match="no message of"):
        edited.fork(before="0" * 20)
    edited.delete()
    assert client.store.db.client.keys("wf:blob:*") == client.sessions() == []


def test_a_fork_leaves_out_the_turn_in_progress(sim, client):
    sim.script = replies("One.", Reply("word " * 2000, decode_seconds=60, pieces=600))
    chat = client.session(agent())
    chat.send("First").result(30)
    running = chat.send("Second")
    next(event for event in running.events(timeout=30) if event.text)
    assert texts(chat.fork()) == ["First", "One."]
    running.cancel()


def test_any_tree_of_forks_keeps_each_history_through_any_deletions(client):
    dice, store = random.Random(5), client.store
    history = [
        {"role": role, "content": f"{role} {n}"}
        for n in range(400)
        for role in ("user", "assistant")
    ]
    root = client.session(agent(), history=history)
    known = {root: texts(root)}
    for step in range(40):
        session = dice.choice(list(known))
        match dice.choice(["fork", "cut", "send", "delete", "detach"]):
            case "fork":
                known[session.fork()] = list(known[session])
            case "cut" if known[session]:
                place = 2 * dice.randrange(len(known[session]) // 2)
                known[session.fork(before=session.history()[place])] = known[session][:place]
            case "send":
                known[session] += [f"m{step}", session.send(f"m{step}").result(30).text]
            case "delete" if len(known) > 1:
                session.delete()
                del known[session]
            case "detach":
                store.sessions.detach(session.id)
    assert len(known) > 3 and {session: texts(session) for session in known} == known


def test_messages_have_a_time_and_a_job_and_come_in_pages(sim, client, clock):
    sim.script = replies("One.", ToolCall("recall", {"query": "First"}), "Two.", "Three.")
    chat, jobs, times = client.session(agent()), [], []
    for text in ("First", "Second", "Third"):
        times.append(clock())
        jobs.append(chat.send(text))
        jobs[-1].result(30)
        clock.advance(10)
    whole = chat.history()
    turns = [0, 0, 1, 1, 1, 1, 2, 2]
    assert [(m.job, m.at) for m in whole] == [(jobs[n].id, times[n]) for n in turns]
    assert jobs[1].transcript() == whole[2:6] and whole[4].tool == "recall"
    assert chat.history(3) == whole[-3:]
    assert chat.history(3, before=whole[-3].ref) == whole[-6:-3]
    assert chat.history(9, before=whole[1].ref) == whole[:1]
    assert chat.history(2, after=whole[3].ref) == whole[4:6]


def test_an_idle_session_is_not_pinged_until_its_next_message(sim, client, clock):
    chat = client.session(agent(instructions=prose(20_000)))
    chat.send("Hello").result(30)
    chat.idle()
    clock.advance(290)
    assert pings_of(sim) == []
    chat.send("Back").result(30)
    clock.advance(290)
    assert len(pings_of(sim)) == 1


def test_going_idle_does_not_move_a_session_up_the_list(client):
    first, second = (client.session(agent(), id=name, history=ANTHROPIC) for name in "ab")
    first.idle()
    assert [one.id for one in client.sessions()] == [second.id, first.id]


def test_a_history_longer_than_any_window_has_its_latest_part_summarised(sim, open_client):
    client = open_client(models={SONNET: {"window": 30_000}})
    roles = ("user", "assistant") * 150
    history = [{"role": role, "content": prose(400, f"m{n}")} for n, role in enumerate(roles)]
    sim.script = replies()
    small = ContextPolicy(compaction=Compaction(model=SONNET))
    client.session(agent(max_tokens=2000, context=small), history=history).send("Go on.").result(30)
    assert "m280 1" in sim.calls[0].request.text
    assert "Active Work" in sim.calls[-1].request.text
