"""Function steps, branches, loops and documents, in YAML and on the command line."""

import json

import pytest

from warmfront import load
from warmfront.orchestrator.loaders.source import FileError

APP = """
    from pathlib import Path
    from warmfront import Attachment

    def size(item: Attachment):
        return {"name": item.name, "large": len(item.data) > 12}

    def count(count: int = 0):
        return count + 1

    def has_work(sizes):
        return bool(sizes)

    def save(read, polish, place="saved"):
        Path(place).write_text(f"{read} {polish['rounds']}")
"""
FLOW = """
    name: flow
    app: steps.py
    agents:
      reader: {model: claude-haiku-5-5}
    steps:
      - {name: sizes, function: size, map_over: files, idempotent: true}
      - name: read
        agent: reader
        task: Read {{item.name}}
        map_over: sizes
        needs: sizes
        when: {item.large: true}
      - name: polish
        needs: read
        when: has_work
        until: {count: 2}
        max_rounds: 3
        steps:
          - {name: count, function: count, approval: APPROVAL}
      - {name: save, function: save, needs: polish, barrier: always}
"""


@pytest.fixture
def flow(write):
    write("steps.py", APP)
    for name, content in {
        "2.pdf": b"%PDF-1.4 long text",
        "10.PDF": b"%PDF-1.4",
        ".x.pdf": b"?",
    }.items():
        write(f"scans/{name}", content)
    return lambda approval="false", *change: write(
        "flow.yaml", FLOW.replace("APPROVAL", approval).replace(*change or ("", ""))
    )


def test_validate_explains_a_workflow(cli, flow):
    ran = cli("validate", flow(), "-i", "files=@scans/*.pdf")
    assert ran.out.splitlines()[4:8] == [
        "Wave 4: save",
        "read runs only when item.large is true.",
        "polish runs only when has_work() is true.",
        "polish repeats count until count is 2, for 3 rounds at most.",
    ]
    assert "files is a list of 2; the first is 2.pdf, application/pdf of 18 bytes" in ran.err
    shown = cli("validate", flow(), "-i", "files=@scans/*.pdf", "--json").json
    assert [file["name"] for file in shown["inputs"]["files"]] == ["2.pdf", "10.PDF"]


def test_items_are_written_as_they_finish_and_later_commands_find_the_functions(
    cli, sim, flow, tmp_path
):
    sim.script = lambda request: request.last_text
    ran = cli("run", flow("true"), "-i", "files=@scans/*.pdf", "-o", "items.jsonl")
    assert ran.code == 4, ran.err
    rows = map(json.loads, (tmp_path / "items.jsonl").read_text().splitlines())
    read = [(row["index"], row["status"], row["text"]) for row in rows if row["step"] == "read"]
    assert read == [(1, "skipped", ""), (0, "succeeded", "Read 2.pdf")]

    assert [cli("approve", "last").code for _ in range(2)] == [4, 0]
    assert (tmp_path / "saved").read_text() == "['Read 2.pdf', None] 2"
    exported = cli("export", "last", "--step", "sizes").json
    assert exported[0]["input"] == {"name": "2.pdf", "media_type": "application/pdf", "size": 18}
    assert cli("show", "last").code == cli("trace", "last").code == 0


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["-i", "files=@scans/*.png"], "No file matches"),
        (["-i", "files=@scans"], "It is a folder"),
        (["-i", "files=@scans/.x.pdf"], ".x.pdf is no image or PDF"),
        (["-i", "files:=[]", "-o", "items.csv"], "name it .jsonl"),
        (["-i", "files:=[]", "-o", "absent/items.jsonl"], "No such file"),
    ],
)
def test_a_mistake_is_refused_before_a_job_begins(cli, flow, arguments, said):
    ran = cli("run", flow(), *arguments)
    assert (ran.code, said in ran.err, "Job " in ran.err) == (2, True, False), ran.err


@pytest.mark.parametrize(
    ("old", "new", "line", "said"),
    [
        ("function: size", "function: sise", 6, "no function 'sise'. Did you mean 'size'"),
        ("when: has_work", "when: sizes > 0", 15, "A condition is a function's name"),
        ("{count: 2}", "{polish.round: 2}", 16, "'polish'"),
        ("max_rounds: 3", "max_round: 3", 17, "Did you mean 'max_rounds'"),
        ("function: count,", "function: save,", 19, "must list that step in needs"),
    ],
)
def test_a_mistake_in_yaml_has_its_line(flow, old, new, line, said):
    with pytest.raises(FileError, match=said) as caught:
        load(flow("false", old, new))
    assert [mistake.place.line for mistake in caught.value.mistakes] == [line]
