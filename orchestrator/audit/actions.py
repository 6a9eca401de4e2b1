"""Whether two next actions are the same, as far as that can be told without reading them."""

from __future__ import annotations

import json
from collections.abc import Callable, Collection
from typing import Any

from warmfront.shared.definitions.tools import RECALL
from warmfront.shared.records.arguments import replaced_texts
from warmfront.shared.records.messages import ToolCall, block_text
from warmfront.shared.records.probes import Action

_TARGETS = frozenset({"path", "file", "filename", "url", "id"})


def agree(
    one: Action, other: Action, readers: Collection[str], has_text: Callable[[str], bool]
) -> bool | None:
    """`None` where it takes a judge. `readers` are the tools that read files, and `has_text`
    says whether the conversation holds a passage."""
    if not (one.calls or other.calls):
        return _texts_agree(one.text, other.text)
    if _aims(one) != _aims(other):
        return False
    if _applies(one, has_text) != _applies(other, has_text):
        return False

    def unsettled(action: Action) -> list[str]:
        return sorted(
            _canonical([call.name, call.input])
            for call in action.calls
            if not (_target(call) and (call.name in readers or any(replaced_texts(call.input))))
        )

    return True if unsettled(one) == unsettled(other) else None


def is_lookup(action: Action) -> bool:
    return any(call.name == RECALL for call in action.calls)


def described(action: Action) -> str:
    """What it says beside its calls is left out, since only the calls take effect."""
    return "\n".join(map(block_text, action.calls)) or action.text


def _texts_agree(one: str, other: str) -> bool | None:
    if one.split() == other.split():
        return True
    try:
        return True if json.loads(one) == json.loads(other) else None
    except (ValueError, RecursionError):
        return None


def _aims(action: Action) -> set[tuple[str, str]]:
    return {(call.name, _target(call)) for call in action.calls}


def _target(call: ToolCall) -> str:
    named = {k: v for k, v in call.input.items() if k.lower().rpartition("_")[2] in _TARGETS}
    return _canonical(named) if named else ""


def _applies(action: Action, has_text: Callable[[str], bool]) -> bool:
    """Line by line, since a file is often read with numbers in front."""
    old = (text for call in action.calls for text in replaced_texts(call.input))
    return all(has_text(line.strip()) for text in old for line in text.splitlines())


def _canonical(value: Any) -> str:
    return json.dumps(value, sort_keys=True)
