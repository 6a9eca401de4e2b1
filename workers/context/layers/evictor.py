"""Results that a later one provably supersedes, in one pass from newest to oldest."""

import hashlib
from collections.abc import Iterator

import msgspec

from warmfront.shared.records.session_log import Edit, Replace
from warmfront.workers.context.entries import Entry
from warmfront.workers.context.placeholders import placeholder, without_media
from warmfront.workers.context.recent import real_call, signature_of
from warmfront.workers.context.scene import Scene

WORTH_EVICTING_TOKENS = 80


def evict_dead_content(scene: Scene) -> Iterator[Edit]:
    succeeded: set[bytes] = set()
    superseding: set[bytes] = set()
    for entry in reversed(scene.entries):
        if entry.edited or not entry.call:
            continue
        signature, subject = entry.memo("signature and subject", _signature_and_subject)
        if entry.id not in scene.protected and entry.tokens > WORTH_EVICTING_TOKENS:
            if entry.is_error and signature in succeeded:
                yield Replace(entry.id, placeholder(entry, "Error; the call later succeeded"))
            elif subject in superseding:
                yield Replace(entry.id, placeholder(entry, "Superseded by a later call"))
            elif entry.has_media:
                yield Replace(entry.id, without_media(entry))
        if not entry.is_error:
            succeeded.add(signature)
            if entry.is_whole_result:
                superseding.add(subject)
    yield from _old_attachments(scene)


def _signature_and_subject(result: Entry) -> tuple[bytes, bytes]:
    return signature_of(result), _subject(result)


def _subject(result: Entry) -> bytes:
    """Results with the same subject say the same thing, or the later one is the truth."""
    assert result.call
    if result.tool_kind == "file_read":
        return signature_of(result)  # Another range of the file is another signature.
    if result.tool_kind == "web":
        call = real_call(result.call)
        arguments = {name: _normalised(name, value) for name, value in call.input.items()}
        return msgspec.json.encode((call.name, arguments), order="sorted")
    # A command that gave other output the second time is history, not a repeat.
    return signature_of(result) + hashlib.sha256(msgspec.msgpack.encode(result.blocks)).digest()


def _normalised(name: str, value: object) -> object:
    if isinstance(value, str) and name == "url":
        return value.strip().rstrip("/")
    return value.strip().lower() if isinstance(value, str) and name in ("query", "q") else value


def _old_attachments(scene: Scene) -> Iterator[Edit]:
    """Users' attachments go once the talk has left them."""
    for entry in scene.entries[: -scene.policy.compaction.keep_recent_messages]:
        if entry.kind == "user" and entry.has_media and entry.id not in scene.protected:
            yield Replace(entry.id, without_media(entry))
