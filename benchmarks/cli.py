"""Times whole commands, from start to exit, on a small and on a large history.

In the last column no Redis is running, so each command starts one and loads the history from disk.
"""

from __future__ import annotations

import csv
import subprocess
import sys
from functools import partial
from pathlib import Path

from history import LABEL, SIZES, Size, documents, histories, median_seconds, print_table

from warmfront import Client

REPEATS = 5
PIPELINE = """\
name: nightly
agents:
  sorter: {model: claude-haiku-5-5}
steps:
  - {name: sort, agent: sorter, map_over: documents, task: "Sort {{item.text}}"}
"""
COMMANDS = [
    "--help",
    "validate map.yaml -i documents=@items.csv",
    "jobs",
    f"jobs --status succeeded --label {LABEL}",
    "show JOB",
    "trace JOB",
    "export JOB -o out.csv",
]


def write_files(folder: Path, size: Size) -> None:
    (folder / "map.yaml").write_text(PIPELINE)
    with (folder / "items.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, ["id", "text"])
        writer.writeheader()
        writer.writerows(documents(size.items))


def time_commands(folder: Path, job: str) -> dict[str, str]:
    def run(command: str) -> None:
        words = [sys.executable, "-m", "warmfront", *command.replace("JOB", job).split()]
        subprocess.run(words, cwd=folder, capture_output=True, check=True)

    return {f"`{one}`": f"{median_seconds(partial(run, one), REPEATS):.2f} s" for one in COMMANDS}


def main() -> None:
    columns = {}
    for name, folder, job in histories(__doc__):
        write_files(folder, SIZES[name])
        with Client():
            columns[name] = time_commands(folder, job)
        if name == "large":
            columns["large, Redis not running"] = time_commands(folder, job)
    print_table("Command", columns)


if __name__ == "__main__":
    main()
