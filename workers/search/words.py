"""Splits names and prose into the words that they are compared by."""

from __future__ import annotations

import re
import unicodedata
from functools import lru_cache

from snowballstemmer.english_stemmer import EnglishStemmer

from warmfront.shared.definitions.tools import Tool

SOURCE_SEPARATOR = "__"

_UNSPACED = "\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_WORD = re.compile(rf"([{_UNSPACED}]+)|([^\W_{_UNSPACED}]+)")
_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_FILLER = frozenset(
    re.findall(
        r"\w+",
        "a about also an and any are as at be been but by can could do does for from has have how "
        "i if in into is it its me my of on or our please s should so some such than that the "
        "their them then there these they this those to us use using was we were what when "
        "where which who will with would you your",
    )
)


def words(text: str) -> list[str]:
    """Lower-case words, without filler. Scripts that have no spaces give pairs of characters."""
    found: list[str] = []
    for run, word in _WORD.findall(unicodedata.normalize("NFKC", text)):
        if run:
            found += [run[at : at + 2] for at in range(max(1, len(run) - 1))]
        elif len(parts := _HUMP.split(word)) > 1:
            # "GitHub" has to match "github", and "getUser" has to match "user".
            found += [part.casefold() for part in (*parts, word)]
        else:
            found.append(word.casefold())
    return [word for word in found if word not in _FILLER]


def terms(text: str) -> list[str]:
    """`words` without their English endings."""
    return [_stem(word) for word in words(text)]


def short_name(tool: Tool) -> str:
    """The name without its MCP server's prefix."""
    return (tool.source and tool.name.partition(SOURCE_SEPARATOR)[2]) or tool.name


@lru_cache(maxsize=65_536)
def _stem(word: str) -> str:
    # A stemmer holds state, so threads cannot share one.
    return str(EnglishStemmer().stemWord(word))
