"""Images and PDFs among a job's inputs, and the files that a pattern names."""

from __future__ import annotations

import glob
import os
import re
from pathlib import Path

from warmfront.orchestrator.loaders.source import Place
from warmfront.shared import limits
from warmfront.shared.definitions.attachments import Attachment
from warmfront.shared.errors import InvalidRequest

_ENDINGS = (".pdf", ".png", ".jpg", ".jpeg", ".gif", ".webp")


def is_document(path: Path) -> bool:
    return path.suffix.lower() in _ENDINGS


def read_document(path: Path) -> Attachment:
    try:
        return Attachment.from_path(path)
    except OSError as error:
        raise Place(path).error(f"Cannot read it: {error.strerror}.") from None
    except InvalidRequest as error:
        raise Place(path).error(str(error)) from None


def is_pattern(path: Path) -> bool:
    return glob.has_magic(str(path)) and not path.exists()


def files_matching(pattern: Path) -> list[Path]:
    """With 2 before 10. Scanners write `.PDF`, so an ending matches in either case."""
    ending = pattern.suffix if pattern.suffix[1:].isalnum() else ""
    either_case = "".join(f"[{sign.lower()}{sign.upper()}]" for sign in ending)
    # A folder that exists is itself, even with brackets in its name.
    folder = next(parent for parent in pattern.parents if os.path.isdir(parent))
    rest = str(pattern.relative_to(folder)).removesuffix(ending) + either_case
    found = (folder / name for name in glob.glob(rest, root_dir=folder, recursive=True))
    paths = sorted(filter(Path.is_file, found), key=_counting_order)
    if not paths:
        raise Place(pattern).error("No file matches this pattern.")
    size = sum(path.stat().st_size for path in paths)
    limits.require_within(f"bytes in {pattern}", size, limits.INPUT_BYTES)
    return paths


def _counting_order(path: Path) -> list[str | int]:
    parts = re.split(r"([0-9]{1,18})", str(path))
    return [int(part) if number % 2 else part for number, part in enumerate(parts)]
