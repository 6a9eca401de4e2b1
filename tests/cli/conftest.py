import io
import json
import sys
from dataclasses import dataclass
from textwrap import dedent

import pytest

from warmfront.orchestrator.cli import main


@dataclass
class Ran:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    """Each test has its own current folder, and forgets the modules that it loaded."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    before = set(sys.modules)
    yield
    for name in set(sys.modules) - before:
        if str(tmp_path) in (vars(sys.modules[name]).get("__file__") or ""):
            del sys.modules[name]


@pytest.fixture
def cli(capsys, monkeypatch):
    """Runs the command in this process."""

    def run(*arguments, stdin=""):
        monkeypatch.setattr(sys, "stdin", io.StringIO(stdin))
        with pytest.raises(SystemExit) as ended:
            main([str(argument) for argument in arguments])
        return Ran(ended.value.code, *capsys.readouterr())

    return run


@pytest.fixture
def write(tmp_path):
    def write_file(name, content):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        is_text = isinstance(content, str)
        path.write_bytes(dedent(content).lstrip("\n").encode() if is_text else content)
        return path

    return write_file


@pytest.fixture
def agent_file(write):
    return write("agent.yaml", "name: helper\nmodel: claude-haiku-5-5\n")


@pytest.fixture
def map_file(write):
    return write(
        "map.yaml",
        """
        name: batch
        agents:
          sorter: {model: claude-haiku-5-5}
        steps:
          - {name: sort, agent: sorter, map_over: docs, task: "Sort {{item.text}}"}
        """,
    )
