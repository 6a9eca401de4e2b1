"""Sizes past which a request is refused. `docs/reliability.md` lists them for users."""

from warmfront.shared.errors import LimitExceeded

MESSAGE_CHARS = 4_000_000
RESULT_CHARS = 16_000_000
ATTACHMENT_BYTES = 20_000_000
ATTACHMENTS = 100
ATTACHED_BYTES = 100_000_000
PIXELS = 80_000_000
INPUT_BYTES = 256_000_000
INPUT_DEPTH = 64
NAME_CHARS = 256
LABELS = 32
TOOLS = 5_000
STOP_SEQUENCES = 16
EXTRA_BYTES = 100_000
FALLBACKS = 8
HOOKS = 100
IMPORTED_MESSAGES = 20_000
AGENT_STEPS = 100_000
PIPELINE_STEPS = 1_000
MAP_ITEMS = 100_000
LOOP_ROUNDS = 100
YIELDED_VALUES = 1_000_000
DELEGATION_DEPTH = 5
DELEGATION_WIDTH = 50
DUE_SECONDS = 365 * 86_400


def require_within(what: str, size: int, limit: int) -> None:
    if size > limit:
        raise LimitExceeded(f"Too many {what}: {size:,}, and the limit is {limit:,}.")
