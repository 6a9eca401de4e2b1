import os
import runpy
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest

from support.pipelines import WAIT, failure_of

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def example(monkeypatch, capsys):
    """Runs a script in this process, and returns what it printed."""
    before = dict(os.environ)
    monkeypatch.syspath_prepend(EXAMPLES)

    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out

    yield run
    os.environ.clear()
    os.environ.update(before)


def test_the_research_desk_needs_no_key(example, tmp_path):
    out = example("research_desk.py")
    assert out.count("Done: ") == 9
    assert "Decision: go ahead in part" in out
    assert not (tmp_path / "home").exists()


def test_the_classifier_writes_its_rubric_once_and_a_second_start_is_free(example, sim, tmp_path):
    sim.script = runpy.run_path(str(EXAMPLES / "nightly_classifier.py"))["script"]
    places = ["--folder", tmp_path / "letters", "--database", tmp_path / "letters.db"]
    for _ in range(2):
        out = example("nightly_classifier.py", "--live", "--count", 20, *places)
    assert "accepted in round 2" in out
    with closing(sqlite3.connect(tmp_path / "letters.db")) as database:
        query = "SELECT label, team, reply IS NOT NULL FROM letters ORDER BY file"
        rows = database.execute(query).fetchall()
    assert rows == 4 * [
        ("billing", "finance", False),
        ("delivery", "warehouse", False),
        ("defect", None, True),
        ("returns", "warehouse", False),
        ("account", None, False),
    ]
    replies = [call for call in sim.calls if call.kind == "reply"]
    assert len(replies) == 20 + 4 + 2 * 2
    assert sum(call.cache_read == 0 for call in replies[:20]) == 1


def test_the_classifier_needs_its_folder_and_outlasts_bad_files(example, client, sim, tmp_path):
    names = runpy.run_path(str(EXAMPLES / "nightly_classifier.py"))
    sim.script, folder = names["script"], tmp_path / "letters"
    inputs = {"folder": folder, "database": tmp_path / "letters.db"}
    with pytest.raises(SystemExit):
        example("nightly_classifier.py", "--folder", folder)
    assert "FileNotFoundError" in str(failure_of(client.submit(names["nightly"], inputs)))

    names["make_up_letters"](folder, 1)
    for name in ("._letter-00000.pdf", "torn.PDF"):
        (folder / name).write_bytes(b"\0\5\x16\7")
    client.submit(names["nightly"], inputs).result(WAIT)
    with closing(sqlite3.connect(inputs["database"])) as database:
        rows = database.execute("SELECT file, label FROM letters ORDER BY file").fetchall()
    assert rows == [("letter-00000.pdf", "billing"), ("torn.PDF", None)]
