import subprocess
import sys
from pathlib import Path

FOLDER = Path(__file__).parents[1] / "benchmarks"


def test_every_benchmark_still_imports():
    names = ", ".join(path.stem for path in FOLDER.glob("*.py"))
    done = subprocess.run(
        [sys.executable, "-c", f"import {names}"], cwd=FOLDER, capture_output=True
    )
    assert done.returncode == 0, done.stderr.decode()
