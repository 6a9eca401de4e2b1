import subprocess
import sys
from pathlib import Path

import pytest

CHAOS = Path(__file__).parents[2] / "benchmarks" / "chaos.py"


@pytest.mark.timeout(300)
def test_the_short_chaos_run_loses_nothing_and_pays_nothing_twice():
    ran = subprocess.run(
        [sys.executable, CHAOS, "--jobs", "40", "--seconds", "5"], capture_output=True, text=True
    )

    assert ran.returncode == 0, ran.stdout + ran.stderr
    figures = {line[:45].strip(): line[45:] for line in ran.stdout.splitlines()}
    assert (figures["jobs"], figures["problems"]) == ("40", "0")
    for name in (
        "kill a worker",
        "kill Redis",
        "kill PostgreSQL",
        "provider faults",
        "ended by a cap",
        "workflows",
        "calls in batches",
    ):
        assert int(figures[name]), name
