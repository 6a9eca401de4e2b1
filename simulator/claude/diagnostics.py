"""Why a request could not reuse the prefix of an earlier one. Expiry is never the reason."""

import threading
from collections import OrderedDict
from typing import NamedTuple

from warmfront.simulator.claude.prompt import Prefix, Prompt
from warmfront.simulator.request import Json

_REMEMBERED = 20_000


class _Fingerprint(NamedTuple):
    model: str
    tools_key: bytes
    system_key: bytes
    block: int
    prefix: Prefix


class Diagnostics:
    def __init__(self) -> None:
        self._seen: OrderedDict[str, _Fingerprint] = OrderedDict()
        self._lock = threading.Lock()

    def remember(self, message_id: str, prompt: Prompt) -> None:
        # What follows the last marker was never cached, so it is free to change.
        block = prompt.markers[-1].block if prompt.markers else len(prompt.prefixes) - 1
        with self._lock:
            self._seen[message_id] = _Fingerprint(
                prompt.name, prompt.tools_key, prompt.system_key, block, prompt.prefixes[block]
            )
            if len(self._seen) > _REMEMBERED:
                self._seen.popitem(last=False)

    def compare(self, previous_id: str, prompt: Prompt, read: int) -> Json | None:
        previous = self._seen.get(previous_id)
        if previous is None:
            return {"cache_miss_reason": {"type": "previous_message_not_found"}}
        if previous.prefix in prompt.prefixes[previous.block : previous.block + 1]:
            return None
        if previous.model != prompt.name:
            reason = "model_changed"
        elif previous.tools_key != prompt.tools_key:
            reason = "tools_changed"
        elif previous.system_key != prompt.system_key:
            reason = "system_changed"
        else:
            reason = "messages_changed"
        missed = max(0, min(previous.prefix.tokens, prompt.tokens) - read)
        return {"cache_miss_reason": {"type": reason, "cache_missed_input_tokens": missed}}
