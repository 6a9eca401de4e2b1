import pytest

import warmfront
from warmfront import Agent, Budget, CachePolicy, Debate, FileError, Pipeline, Step

MODEL = "claude-haiku-5-5"
AGENT = f"name: a\nmodel: {MODEL}\n"
PIPELINE = f"name: p\nagents:\n  writer: {{model: {MODEL}}}\nsteps:\n"
STEP = "  - name: draft\n    agent: writer\n"
TOOLS = '''
from pydantic import BaseModel
from warmfront import tool

@tool
def quote(ticker: str) -> str:
    """Price."""
    return "%s"

def plain(): ...

class Verdict(BaseModel):
    buy: bool
'''


def test_a_file_gives_the_models_that_python_would(write):
    write("rules.md", b"Be brief.\r\n")
    path = write(
        "p.yaml",
        f"""
        name: p
        budget: {{usd_per_run: 1.5}}
        x-again: &again {{retries: 2, timeout_seconds: 1e2}}
        defaults:
          model: {MODEL}
          instructions: !file rules.md
          budget: {{usd_per_day: 3}}
        agents:
          a:
          b: {{delegates: [a], budget: {{tokens_per_run: 2e6}}, cache: {{pad: off}}}}
        steps:
          - {{<<: *again, name: one, agent: a, task: "On {{{{x}}}}", retries: 1}}
          - {{name: two, agents: [a, b], judge: a, needs: one, task: Argue}}
        """,
    )
    a = Agent(name="a", model=MODEL, instructions="Be brief.\n", budget=Budget(usd_per_day=3))
    b = a.replace(
        name="b",
        delegates=[a],
        budget=Budget(usd_per_day=3, tokens_per_run=2_000_000),
        cache=CachePolicy(pad=False),
    )
    steps = [
        Step("one", agent=a, task="On {{x}}", retries=1, timeout_seconds=100),
        Debate("two", agents=[a, b], judge=a, needs=["one"], task="Argue"),
    ]
    expected = Pipeline(name="p", steps=steps, budget=Budget(usd_per_run=1.5))
    assert warmfront.load(path).model_dump() == expected.model_dump()


@pytest.mark.parametrize("text", ["no", "007", "1e3", "1.10", "12:30", "2027-01-02", "True"])
def test_a_text_field_keeps_what_was_written(write, text):
    assert warmfront.load(write("a.yaml", f"{AGENT}role: {text}\n")).role == text


def test_a_schema_keeps_yes_and_no_as_words(write):
    path = write("a.yaml", AGENT + "output: {type: string, enum: [yes, no], maxLength: 3}\n")
    assert warmfront.load(path).output == {"type": "string", "enum": ["yes", "no"], "maxLength": 3}


def test_a_file_saved_on_windows_reads_the_same(write):
    text = AGENT + "instructions: |\n  Café\n  two\n"
    saved = write("w.yaml", text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert warmfront.load(saved) == warmfront.load(write("a.yaml", text))


def test_modules_of_one_name_in_two_folders_stay_apart(write):
    for folder in ("east", "west"):
        write(f"{folder}/kit.py", TOOLS % folder)
        path = write(f"{folder}/a.yaml", AGENT + "app: kit.py\ntools: quote\noutput: Verdict\n")
        agent = warmfront.load(path)
        assert (agent.tools[0]("X"), agent.output.__name__) == (folder, "Verdict")


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))
MISTAKES = [
    (AGENT + "instrutions: x\n", "3:1", "Did you mean 'instructions'?"),
    (AGENT + "system: x\n", "3:1", "Did you mean 'instructions'?"),
    ("name: a\nmodle: m\n", "2:1", "Did you mean 'model'?"),
    ("name: a\n", "1:1", "needs 'model'"),
    (AGENT + "name: b\n", "3:1", "given twice: here and on line 1"),
    (AGENT + "effort: hihg\n", "3:9", "Did you mean 'high'?"),
    (AGENT + "thinking: 10\n", "3:11", "1024"),
    (AGENT + "max_steps: true\n", "3:12", "integer"),
    (AGENT + "budget:\n  usd_per_run:\n", "4:15", "has no value"),
    (AGENT + "budget:\n  usd_per_run: $5\n", "4:16", "'$5'"),
    (AGENT + "budget:\n\tusd_per_run: 5\n", "4:1", "not tabs"),
    (AGENT + "role: {{x}}\n", "3:7", "in quotes"),
    (AGENT + "role: {{x}} first\n", "3:7", "in quotes"),
    (AGENT + "role: Note: this\n", "3:11", "in quotes"),
    (AGENT + "role: Fix bug #12 now\n", "3:7", "drops '#12'"),
    (AGENT + "role: !file gone.md\n", "3:7", "There is no file"),
    (AGENT + "role: !!python/name:os.getcwd\n", "3:7", "not allowed"),
    (AGENT + "role: &r [*r]\n", "3:11", "No complete &r"),
    (AGENT + "role: " + "[" * 99 + "]" * 99, "3:71", "64 levels"),
    (BOMB, "15:18", "Aliases expand"),
    (AGENT + "---\n" + AGENT, "4:1", "second YAML document"),
    (AGENT + "output: {label: string}\n", "3:9", "not a JSON Schema"),
    (AGENT + "output: {type: strng}\n", "3:9", "strng"),
    (AGENT + "tools: [quote]\n", "3:9", "--app"),
    (AGENT + "app: kit.py\ntools: [qoute]\n", "4:9", "Did you mean 'quote'?"),
    (AGENT + "app: kit.py\ntools: [plain]\n", "4:9", "@tool"),
    (AGENT + "app: kit.py\noutput: Verdikt\n", "4:9", "Did you mean 'Verdict'?"),
    (AGENT + "app: broken.py\n", "3:6", "broken.py, line 2"),
    ("name: p\nstpes: []\nagents: {}\n", "2:1", "Did you mean 'steps'?"),
    (PIPELINE + "  - {name: s, agent: writre, task: t}\n", "5:22", "Did you mean 'writer'?"),
    (PIPELINE + STEP + "    task: t\n    needs: [drafts]\n", "8:12", "Did you mean 'draft'?"),
    (PIPELINE + STEP + "    task: t\n    needs: [draft]\n", "8:12", "cycle"),
    (PIPELINE.replace("}", ", delegates: [writer]}") + STEP + "    task: t", "3:49", "circle"),
    ("name:\xa0a\nmodel: m\n", "1:6", "non-breaking"),
    (f"```yaml\n{AGENT}```\n", "1", "code fence"),
    (AGENT.encode() + "role: é".encode("cp1252"), "3", "UTF-8"),
]


@pytest.mark.parametrize(("text", "place", "says"), MISTAKES, ids=[m[2] for m in MISTAKES])
def test_a_mistake_is_reported_once_with_its_place(write, text, place, says):
    write("kit.py", TOOLS % "")
    write("broken.py", "x = 1\n1 / 0\n")
    path = write("f.yaml", text)
    with pytest.raises(FileError) as caught:
        warmfront.load(path)
    [mistake] = caught.value.mistakes
    assert says in mistake.message
    assert str(mistake.place) == f"{path}:{place}"


def test_validate_lists_every_mistake(write, cli):
    text = PIPELINE.replace(MODEL, "claude-haiku-55") + STEP + "    task: t\n    retires: 1\n"
    ran = cli("validate", write("f.yaml", text + "on_failure: contineu\n"), "--json")
    assert ran.code == 2
    assert [mistake["line"] for mistake in ran.json["mistakes"]] == [3, 8, 9]
    assert f"Did you mean '{MODEL}'?" in ran.err


def test_validate_says_which_inputs_are_needed(map_file, cli):
    assert "needs the input docs" in cli("validate", map_file).out
    ran = cli("validate", map_file, "-i", "doc:=[]")
    assert ran.code == 2
    assert "map.yaml:5:43" in ran.err
    assert "Did you mean 'doc'?" in ran.err
