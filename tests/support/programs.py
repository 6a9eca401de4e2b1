"""Programs that only some tests need."""

import os
import shutil
from pathlib import Path

import pytest

TOOLS = Path(__file__).parents[2] / ".tools" / "bin"


def require(name):
    """The program's path. Without it the test is skipped, except in CI, where it fails."""
    return shutil.which(name, path=TOOLS) or shutil.which(name) or _go_without(name)


def require_file(path):
    """The same, for what .ci/install leaves under .tools."""
    found = TOOLS.parent / path
    return found if found.exists() else _go_without(found.name)


def _go_without(name):
    refuse = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
    refuse(f"{name} is not installed; .ci/run shows where it comes from")
