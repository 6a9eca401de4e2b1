"""Loads the user's `--app` modules."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType

from warmfront.shared.errors import InvalidRequest


def load_modules(names: Sequence[str]) -> list[ModuleType]:
    """Each is a dotted name, found from the current folder too, or the path of a `.py` file."""
    return [_load(name) for name in names]


def _load(name: str) -> ModuleType:
    folder, module = Path.cwd(), name
    if name.endswith(".py"):
        folder, module = Path(name).resolve().parent, Path(name).stem
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise InvalidRequest(f"Cannot load --app {name}: {error}.") from None
