import gzip
import json

import pytest
from hypothesis import given, strategies as st

from warmfront.orchestrator.loaders.source import FileError
from warmfront.orchestrator.replay.baselines import recorded
from warmfront.orchestrator.replay.files import read_transcripts
from warmfront.orchestrator.replay.needs import Needs
from warmfront.orchestrator.replay.prefix import filled
from warmfront.orchestrator.replay.readers import records_in
from warmfront.orchestrator.replay.schedule import schedule
from warmfront.orchestrator.replay.transcript import Record, Replied, Returned, Said, assemble
from warmfront.shared.catalogue import Catalogue
from warmfront.shared.records.messages import ToolCall

LS = {"command": "ls"}
USE = {"type": "tool_use", "id": "c1", "name": "bash", "input": LS}
FUNCTION = {"id": "c1", "function": {"name": "bash", "arguments": json.dumps(LS)}}
ASK, ANSWER = {"role": "user", "content": "List."}, {"role": "assistant", "content": "One file."}
RESULT = {"type": "tool_result", "tool_use_id": "c1", "content": "a.py"}
ANTHROPIC = [
    ASK,
    {"role": "assistant", "content": [USE]},
    {"role": "user", "content": [RESULT]},
    ANSWER,
]
CALLS = {"role": "assistant", "content": None, "tool_calls": [FUNCTION]}
OPENAI = [ASK, CALLS, {"role": "tool", "tool_call_id": "c1", "content": "a.py"}, ANSWER]
METADATA = {"tool_call_id": "c1", "model_response": {"choices": [{"message": CALLS}]}}
FORMS = {
    "anthropic": ANTHROPIC,
    "request": {"model": "m", "messages": ANTHROPIC},
    "openai": OPENAI,
    "responses": [
        ASK,
        {"type": "function_call", "call_id": "c1", **FUNCTION["function"]},
        {"type": "function_call_output", "call_id": "c1", "output": "a.py"},
        ANSWER,
    ],
    "tau-bench": [{"traj": OPENAI}],
    "claude code": [{"type": one["role"], "message": one} for one in ANTHROPIC],
    "pi": [
        {"type": "message", "message": one}
        for one in (
            ASK,
            {"role": "assistant", "content": [{**USE, "type": "toolCall", "arguments": LS}]},
            {"role": "toolResult", "toolCallId": "c1", "content": "a.py"},
            {"role": "assistant", "content": [{"type": "text", "text": "One file."}]},
        )
    ],
    "mini-swe-agent": {
        "trajectory_format": "mini-swe-agent-1",
        "messages": [
            ASK,
            {"role": "assistant", "content": "```bash\nls\n```"},
            {"role": "user", "content": "a.py"},
            ANSWER,
        ],
    },
    "openhands": {
        "history": [
            {"action": "message", "source": "user", "args": {"content": "List."}},
            {"action": "run", "tool_call_metadata": METADATA},
            {"observation": "run", "tool_call_metadata": METADATA, "content": "a.py"},
            {"action": "message", "source": "agent", "args": {"content": "One file."}},
        ]
    },
}
LISTING = [("List.", "", [("bash", LS)], ["a.py"]), ("", "One file.", [], [])]


def outline(transcript):
    return [
        (s.asked, s.reply.text, [(c.name, c.input) for c in s.reply.calls], s.results)
        for s in transcript.steps
    ]


def jsonl(lines):
    return "".join(f"{json.dumps(line)}\n" for line in lines)


@pytest.fixture
def read(tmp_path):
    def read_files(*contents):
        for n, content in enumerate(contents):
            data = content.encode() if isinstance(content, str) else content
            (tmp_path / f"{n}.json").write_bytes(data)
        return read_transcripts([tmp_path])

    return read_files


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_conversation(read, form):
    assert list(map(outline, read(json.dumps(FORMS[form])).transcripts)) == [LISTING]


def test_however_a_file_is_saved_it_reads_the_same(read):
    text = jsonl(OPENAI)
    saved = [
        text.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
        text.encode("utf-16"),
        gzip.compress(text.encode()),
        text.encode() + '{"role": "user", "content": "é'.encode()[:-1],
        json.dumps(OPENAI, indent=2),
    ]
    assert list(map(outline, read(*saved).transcripts)) == [LISTING] * len(saved)


def line(kind, content, second, id=None, **fields):
    usage = {"input_tokens": 10, "cache_creation_input_tokens": 9000, "output_tokens": second}
    message = {"role": kind, "content": content}
    if id:
        message |= {"id": id, "model": "claude-sonnet-4-5-20250929", "usage": usage}
    at = f"2026-03-01T10:{second // 60:02}:{second % 60:02}Z"
    return {"type": kind, "message": message, "timestamp": at, "uuid": f"u{second}", **fields}


UNTIDY = [
    {"type": "file-history-snapshot"},
    line("user", "<command-name>/clear</command-name>", 0),
    line("user", [{"type": "image", "source": {"type": "base64", "data": "…"}}, "List."], 1),
    line("assistant", [{"type": "thinking", "thinking": "Hm."}], 2, "m1"),
    line("assistant", [USE], 3, "m1"),
    line("user", "A sub-agent's task.", 4, isSidechain=True),
    line("user", [RESULT], 31),
    line("assistant", [{**USE, "id": "never"}], 32, "m1"),
    line("assistant", "One file.", 33, "m2"),
    line("user", "Delete it.", 40, parentUuid="u33"),
    line("assistant", "No.", 41, "m3"),
    line("user", "Thanks.", 631, parentUuid="u33"),
    line("user", "The story so far.", 632, isCompactSummary=True),
    {"type": "assistant", "message": {"content": [{"type": "tool_use"}]}},
    line("assistant", "Welcome.", 640, "m4"),
]


def test_an_untidy_file_of_claude_code_is_played_and_each_omission_is_named(read):
    found = read(jsonl(UNTIDY) + '{"type": "user", "mess', jsonl(UNTIDY[:9]), "{}", "[1,")
    (transcript,) = found.transcripts

    assert outline(transcript) == [
        ("[attachment]\nList.", *LISTING[0][1:]),
        LISTING[1],
        ("Thanks.", "Welcome.", [], []),
    ]
    assert [step.after_seconds for step in transcript.steps] == [0, 30, 600]
    assert transcript.steps[0].reply.thinking == "Hm."
    for what in ("side chains", "split", "never answered", "images", "torn", "branches", "longer"):
        assert any(what in note for note in found.notes), what
    assert [one.place.path.name for one in found.skipped_files] == ["2.json", "3.json"]
    usd = (3 * (10 * 3 + 9000 * 3.75) + (32 + 33 + 640) * 15) / 1e6
    assert recorded([transcript], Catalogue()).usd == pytest.approx(usd)
    assert len(filled(transcript).instructions) == pytest.approx(9000 * 4, abs=30)


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("\ufeff\r\n", "It is empty"),
        ("{", "not JSON"),
        ("[" * 100_000, "nested"),
        (b"\x1f\x8bxx", "Cannot read"),
        ("[]", "no conv"),
    ],
    ids=["empty", "torn", "deep", "gzip", "none"],
)
def test_with_nothing_to_play_the_cause_is_named(read, content, said):
    with pytest.raises(FileError, match=said):
        read(content)


def waits(found):
    return [step.after_seconds for step in found.transcripts[0].steps]


@pytest.mark.parametrize(("job", "wait"), [("j", 900), (None, 45)], ids=["run", "imported"])
def test_our_own_export_keeps_its_gaps(read, job, wait):
    rows = [
        {"ref": n, "role": role, "text": "Hi", "tool_calls": [], "call_id": None, "job": job}
        | {"at": 1.8e9 + n // 2 * 900}
        for n, role in enumerate(["user", "assistant"] * 2)
    ]
    assert waits(read(jsonl(rows))) == [0, wait]


@pytest.mark.parametrize(
    ("at", "wait"),
    [
        (1_800_000_600_000, 600),
        ("1800000600", 600),
        ("2027-01-15 08:10:00", 600),
        ("2027-01-15T09:10:00+01:00", 600),
        ("ten past eight", 45),
        ({"seconds": 1}, 45),
    ],
)
def test_no_way_of_writing_a_time_loses_its_message(read, at, wait):
    first = 1_800_000_000 if wait == 600 else at
    found = read(jsonl([ASK | {"at": first}, ANSWER, ASK | {"at": at}, ANSWER]))
    assert waits(found) == [0, wait]
    assert any("times" in note for note in found.notes) == (wait == 45)


@pytest.mark.parametrize(
    "usage",
    [
        {"input_tokens": 100, "cache_read_input_tokens": 900},
        {"prompt_tokens": 1000, "prompt_tokens_details": {"cached_tokens": 900}},
        {"input_tokens": 1000, "input_tokens_details": {"cached_tokens": 900}},
    ],
)
def test_every_form_of_usage_counts_cached_tokens_as_read(read, usage):
    (reply,) = read(jsonl([ASK, ANSWER | {"usage": usage}])).transcripts[0].billed
    assert (reply.tokens.prompt, reply.tokens.read) == (1000, 900)


@pytest.mark.parametrize(
    ("field", "is_defined", "played"),
    [("query", False, []), ("topic", False, ["recall_"]), ("query", True, ["recall_"])],
)
def test_another_programs_recall_is_played(read, field, is_defined, played):
    call = {"role": "assistant", "content": [USE | {"name": "recall", "input": {field: "x"}}]}
    tools = [{"name": "recall", "input_schema": {"properties": {field: {}}}}] * is_defined
    found = read(json.dumps({"tools": tools, "messages": [ASK, call, *ANTHROPIC[2:]]}))
    assert [call.name for call in found.transcripts[0].steps[0].reply.calls] == played


def test_a_file_that_is_named_twice_is_played_once(read, tmp_path):
    read(jsonl(OPENAI))
    assert len(read_transcripts([tmp_path, tmp_path / ".." / tmp_path.name]).transcripts) == 1


def test_dated_conversations_keep_their_order_and_gaps():
    def dated(at):
        return assemble(Record(str(at), [Said("Hi", at), Replied("Hello", at=at + 1)]))

    planned = schedule([dated(5000), dated(1000)], None)
    assert [(one.name, pause) for one, pause in planned] == [("1000", 0), ("5000", 4000)]


def test_a_step_needs_what_came_from_a_tool_and_what_its_edit_replaces():
    read, write = ToolCall("1", "read", {}), ToolCall("2", "write", {"text": "total = a + b + c"})
    edit = ToolCall("3", "edit", {"old_string": "total = a + b + c", "to": "found_name told_name"})
    entries = [Said("Use told_name."), Replied(calls=[read]), Returned("1", "found_name told_name")]
    entries += [Replied(calls=[write]), Returned("2", ""), Replied(calls=[edit]), Returned("3", "")]
    needs = Needs(assemble(Record("", [*entries, Replied("Done.")]))).by_step
    assert [[need.text for need in step] for step in needs] == [
        [],
        [],
        ["found_name", "total = a + b + c"],
        [],
    ]


times, ids, texts = (
    st.none() | st.floats(0, 99),
    st.sampled_from(["", "a", "b"]),
    st.sampled_from(["", " ", "x"]),
)
calls = st.lists(
    st.builds(ToolCall, ids, st.sampled_from(["t", "recall", "a.b"]), st.just({})), max_size=2
)
ENTRIES = (
    st.builds(Said, texts, times)
    | st.builds(Returned, ids, texts, times)
    | st.builds(Replied, texts, texts, calls, times, ids)
)


@given(st.lists(ENTRIES, max_size=14))
def test_any_record_becomes_turns_that_the_loop_can_play(entries):
    steps = assemble(Record("", entries)).steps
    for before, step in zip([None, *steps], steps, strict=False):
        assert bool(step.asked.strip()) == (before is None or not before.results)
        assert len(step.results) == len(step.reply.calls) and (step.results or step.reply.text)
        assert step.after_seconds >= 0
    assert not steps or not steps[-1].results


KEYS = "type role message content messages history tools usage timestamp action tool_calls model"
LEAVES = st.none() | st.integers() | st.sampled_from(["user", "assistant", "message", "text"])


@given(
    st.recursive(
        LEAVES,
        lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(KEYS.split()), inner),
    )
)
def test_no_json_breaks_a_reader(document):
    assert all(assemble(record).name.startswith("x") for record in records_in("x", document))
