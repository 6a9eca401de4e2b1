"""What each layer takes and what it leaves, as the model then sees it."""

import pytest

from support.pictures import picture
from support.scripts import OPUS, agent, calls_to, prose, replies, steps_of
from warmfront import CachePolicy, Compaction, ContextPolicy, Tool
from warmfront.simulator import Reply, ToolCall

NO_SUMMARIES = Compaction(enabled=False, keep_recent_messages=2)


@pytest.fixture
def after_a_lapse(client, sim, clock):
    """Runs some turns, lets the cache lapse so that edits are free, and returns the next prompt."""

    def run(answers, tools=(), turns=("Go.",), model=OPUS, options=None, **context):
        settings = {"min_tokens": 0, "keep_results": 0, "compaction": NO_SUMMARIES, **context}
        sim.script = replies(*answers)
        uncached = CachePolicy(keep_alive=False)
        fields = {"model": model, "tools": tools, "cache": uncached}
        first = client.session(agent(**fields, context=ContextPolicy(editing=False)), "s")
        for turn in turns:
            first.send(turn, **options or {}).result(30)
        clock.advance(600)
        chat = client.session(agent(**fields, context=ContextPolicy(**settings)), "s")
        chat.send("Last request.", **options or {}).result(30)
        assert not sim.rejections
        return steps_of(sim)[-1].request.text

    return run


def answering(name, kind, *results, **fields):
    remaining = iter(results)

    def function(**arguments):
        if isinstance(result := next(remaining), Exception):
            raise result
        return result

    return Tool(name, function=function, kind=kind, **fields)


@pytest.mark.parametrize("model", [OPUS, "claude-sonnet-5-6"])
def test_thinking_older_than_ten_turns_goes(after_a_lapse, model):
    answers = [Reply("Yes.", thinking=prose(100, f"thought{n}")) for n in range(13)]
    text = after_a_lapse(answers, turns=["Well?"] * 13, model=model)
    assert [n for n in range(13) if f"thought{n} " in text] == list(range(3, 13))


def test_reasoning_tags_go_from_other_providers_replies_but_not_from_code_or_users(after_a_lapse):
    code = "`<think>a</think>`\n```\n<thought>b</thought>\n```"
    said = f"<think>{prose(200, 'musing')}</think>Answer. {code}"
    text = after_a_lapse([said], turns=["Keep <think>mine</think>."], model="gemini-4-neon")
    assert "musing" not in text
    assert all(kept in text for kept in ("Answer. `<think>a</think>`", "<thought>b", "<think>mine"))


def test_claudes_own_tags_stay(after_a_lapse):
    assert "musing" in after_a_lapse([f"<think>{prose(200, 'musing')}</think>Answer."])


@pytest.mark.parametrize(("channel", "kept"), [("web", 14), ("sms", 2)])
def test_the_window_keeps_the_objective_and_the_last_turns(after_a_lapse, channel, kept):
    turns = [prose(60, f"question{n}") for n in range(20)]
    by_channel = {"history_turns_by_channel": {"sms": 3}}
    answers = [prose(200, f"answer{n}") for n in range(20)]
    text = after_a_lapse(answers, turns=turns, options={"channel": channel}, **by_channel)
    assert [n for n in range(20) if f"answer{n} " in text] == list(range(20 - kept, 20))
    assert all(turn in text for turn in turns) and "`recall` finds them" in text


OLD, NEW = prose(300, "old"), prose(300, "new")


@pytest.mark.parametrize(
    ("kind", "first", "second", "results", "evicted"),
    [
        ("file_read", {"path": "a"}, {"path": "a"}, (OLD, NEW), True),
        ("file_read", {"path": "a"}, {"path": "a", "offset": 9}, (OLD, NEW), False),
        ("file_read", {"path": "a"}, {"path": "a"}, (OLD, OSError("gone")), False),
        ("exec", {"run": "ls"}, {"run": "ls"}, (OLD, NEW), False),
        ("exec", {"run": "ls"}, {"run": "ls"}, (OLD, OLD), True),
        ("exec", {"run": "make"}, {"run": "make"}, (OSError(OLD), NEW), True),
        ("exec", {"run": "make"}, {"run": "ls"}, (OSError(OLD), NEW), False),
        ("web", {"url": "a.test/x/"}, {"url": "a.test/x"}, (OLD, NEW), True),
        ("web", {"query": " Rates"}, {"query": "rates"}, (OLD, NEW), True),
        ("web", {"url": "a.test/X"}, {"url": "a.test/x"}, (OLD, NEW), False),
    ],
)
def test_only_what_is_provably_superseded_is_evicted(
    after_a_lapse, kind, first, second, results, evicted
):
    text = after_a_lapse(
        [ToolCall("t", first), ToolCall("t", second)], [answering("t", kind, *results)]
    )
    assert text.count(OLD) == sum(OLD in str(result) for result in results) - evicted


def test_old_images_go_and_can_be_recalled(after_a_lapse, client, sim):
    shot = answering("shot", "image", picture())
    text = after_a_lapse([ToolCall("shot", {})], [shot])
    assert "iVBOR" not in str(sim.calls[-1].request.body)

    ref = int(text.partition("recall(ref=")[2].partition(")")[0])
    sim.script = replies(ToolCall("recall", {"ref": ref}))
    client.session(agent(model=OPUS, tools=[shot]), "s").send("Show me.").result(30)
    assert "iVBOR" in str(sim.calls[-1].request.body)


@pytest.mark.parametrize(("kind", "kept"), [("file_read", 30), ("exec", 25), ("web", 10)])
def test_the_masker_keeps_results_by_tier(after_a_lapse, kind, kept):
    pages = [prose(1_100, f"page{n}") for n in range(30)]
    text = after_a_lapse(calls_to("t", 30), [answering("t", kind, *pages)])
    assert [page in text for page in pages] == [False] * (30 - kept) + [True] * kept


def test_the_masker_leaves_a_small_prompt_alone(after_a_lapse):
    pages = [prose(500, f"page{n}") for n in range(30)]
    text = after_a_lapse(calls_to("t", 30), [answering("t", "web", *pages)])
    assert all(page in text for page in pages)


def test_an_old_large_input_is_shortened(after_a_lapse):
    body, write = prose(2_100, "body"), Tool("write", function=lambda **_: "ok", kind="file_write")
    answers = [ToolCall("write", {"path": "a.py", "body": body}), *calls_to("write", 12)]
    text = after_a_lapse(answers, [write], mask_above_chars=0)
    assert (body in text, "a.py" in text, "recall(ref=" in text) == (False, True, True)


def test_a_compaction_brings_back_what_was_lost_and_no_more(after_a_lapse, client, sim):
    small, large = "def small_helper(): pass\n" * 20, f"{prose(3_000)}\ndef large_helper_name():"
    read = answering(
        "read", "file_read", large, small, *[prose(1_500, f"other{n}") for n in range(6)]
    )
    edit = Tool("edit", function=lambda path: "ok", kind="file_write")
    answers = [
        "Hello.",
        "Noted.",
        ToolCall("read", {"path": "large.py"}),
        ToolCall("read", {"path": "small.py"}),
    ]
    answers += [*calls_to("read", 6), ToolCall("edit", {"path": "small.py"})]
    text = after_a_lapse(
        answers,
        [read, edit],
        turns=["The objective.", "Never touch   the\tschema!", "Work."],
        compaction=Compaction(keep_recent_messages=2),
        workspace_instructions=prose(2_000, "house rule"),
    )

    assert text.index("The objective.") < text.index("## Identifiers") < text.index("Last request.")
    assert "Never touch   the\tschema!" in text
    assert small in text
    assert "large_helper_name" in text and large not in text
    assert prose(700, "house rule") in text and prose(800, "house rule") not in text
    assert "other0" not in text

    client.session(agent(model=OPUS, tools=[read, edit]), "s").send("One more.").result(30)
    assert sim.calls[-1].request.text.startswith(text)


def test_a_tasks_objective_is_stated_again_after_a_compaction(client, sim):
    sim.script = replies(*calls_to("fetch", 24))
    fetch = Tool("fetch", function=lambda n: prose(600, f"page{n}"))
    client.run(
        agent(tools=[fetch], context=ContextPolicy(max_tokens=15_000)), "Find the leak."
    ).result(30)
    assert sim.calls[-1].request.text.count("Find the leak.") == 2
