"""Exit codes. `docs/cli.md` lists them for users."""

from __future__ import annotations

from enum import IntEnum
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from warmfront.shared.errors import Failure


class Exit(IntEnum):
    OK = 0
    FAILED = 1
    MISTAKE = 2
    NOT_FOUND = 3
    WAITING = 4
    BUDGET = 5
    CANCELLED = 6
    UNAVAILABLE = 7
    INTERRUPTED = 130


def exit_for_failure(failure: Failure | None) -> Exit:
    if failure is None:
        return Exit.OK
    return {"budget": Exit.BUDGET, "cancelled": Exit.CANCELLED}.get(failure.kind, Exit.FAILED)


def exit_for_error(error: Exception) -> Exit | None:
    """Returns `None` for an error that is a bug, and so deserves its traceback."""
    from warmfront.shared import errors

    if isinstance(error, errors.JobFailed):
        return exit_for_failure(error.failure)
    codes = {
        errors.NotFound: Exit.NOT_FOUND,
        errors.StoreUnavailable: Exit.UNAVAILABLE,
        errors.InvalidRequest: Exit.MISTAKE,
        errors.WarmfrontError: Exit.FAILED,
        OSError: Exit.MISTAKE,
        UnicodeError: Exit.MISTAKE,
    }
    return next((code for kind, code in codes.items() if isinstance(error, kind)), None)
