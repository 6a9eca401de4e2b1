"""Checks a person's answer to an approval."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from msgspec import structs

from warmfront.orchestrator.client.submission import json_of
from warmfront.shared import limits
from warmfront.shared.errors import InvalidRequest
from warmfront.shared.json_schema.validation import problems_with
from warmfront.shared.records.jobs import Approval, Decision
from warmfront.shared.text import checked_name, well_formed


def rejected(note: str, by: str | None) -> Decision:
    if not isinstance(note, str):
        raise InvalidRequest(f"A note is text, and this is {type(note).__name__}.")
    limits.require_within("characters in a note", len(note), limits.MESSAGE_CHARS)
    who = "" if by is None else checked_name(by, "by")
    return Decision(approved=False, note=well_formed(note), by=who)


def approved(
    approval: Approval, note: str, by: str | None, arguments: Mapping[str, Any] | None
) -> Decision:
    decision = structs.replace(rejected(note, by), approved=True)
    if approval.tool is None and arguments:
        raise InvalidRequest(f"Approval {approval.id} is for a step, which has no arguments.")
    if approval.tool is None:
        return decision
    if not isinstance(arguments, Mapping | None):
        raise InvalidRequest(f"arguments are a mapping by name, not {type(arguments).__name__}.")
    given = json.loads(json_of("the arguments", dict(arguments or {}), limits.MESSAGE_CHARS))
    changed = dict(one for one in given.items() if one not in approval.arguments.items())
    final = approval.arguments | changed
    if changed and (problems := problems_with(final, approval.input_schema)):
        raise InvalidRequest(f"The arguments do not fit {approval.tool}: {problems}")
    return structs.replace(decision, arguments=final, changed=changed)
