"""Loads the user's `--app` modules, and finds what they define."""

from __future__ import annotations

import importlib
import importlib.util
import sys
import traceback
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import TypeVar

from warmfront.shared.errors import InvalidRequest
from warmfront.shared.text import digest

T = TypeVar("T")


def load_modules(names: Sequence[str | ModuleType]) -> list[ModuleType]:
    """Each is a dotted name, found from the current folder too, or the path of a `.py` file."""
    return [name if isinstance(name, ModuleType) else load_module(name) for name in names]


def load_module(name: str, folder: Path | None = None) -> ModuleType:
    folder = (folder or Path.cwd()).resolve()
    path = (folder / name).resolve() if name.endswith(".py") else None
    if path and not path.is_file():
        raise InvalidRequest(f"Cannot load the module {name}: there is no file {path}.")
    if (searched := str(path.parent if path else folder)) not in sys.path:
        sys.path.insert(0, searched)
    importlib.invalidate_caches()
    try:
        return _from_file(path) if path else importlib.import_module(name)
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if frame.filename.startswith(searched)]
        own = [frame for frame in own if frame.name == "<module>"]
        where = f" ({own[-1].filename}, line {own[-1].lineno})" if own else ""
        raise InvalidRequest(
            f"Cannot load the module {name}: {type(error).__name__}: {error}{where}"
        ) from error


def _from_file(path: Path) -> ModuleType:
    # Its plain name may belong to another folder's file, or to a library.
    found = None if "." in path.stem else importlib.util.find_spec(path.stem)
    if found and found.origin and Path(found.origin).resolve() == path:
        return importlib.import_module(path.stem)
    name = f"warmfront_app_{digest(bytes(path))[:12]}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec and spec.loader
        sys.modules[name] = module = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def defined_in(modules: Sequence[ModuleType], kind: type[T]) -> list[T]:
    """Each once: what the modules name, and what their lists and dicts hold."""
    return list({id(one): one for one in _values(modules) if isinstance(one, kind)}.values())


def _values(modules: Sequence[ModuleType]) -> Iterator[object]:
    for module in modules:
        for name, value in vars(module).items():
            if not name.startswith("__"):
                members = value.values() if isinstance(value, dict) else value
                yield from members if isinstance(value, list | tuple | dict) else [value]
