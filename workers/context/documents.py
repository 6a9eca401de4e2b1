"""Which of the user's documents the talk is still about."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import takewhile

from warmfront.workers.context.entries import Entry
from warmfront.workers.context.view import View
from warmfront.workers.search.words import terms

TOPIC_TURNS = 20
"""A document stays for this many model calls after it was sent, or last asked about."""
SHARED_TERMS = 0.5
SCANNED_CHARS = 500_000
DOCUMENTS_KEPT = 8
_ANY_DOCUMENT = frozenset(terms("document attachment pdf page clause section paragraph appendix"))


def documents_in_use(view: View) -> list[int]:
    return list(_in_use(view))[-DOCUMENTS_KEPT:]


def _in_use(view: View) -> Iterator[int]:
    since = view.turn - TOPIC_TURNS
    lately = list(takewhile(lambda request: request.turn >= since, reversed(view.recent.requests)))
    for entry in view.entries[1:]:
        if entry.request and entry.request.is_document and not entry.edited:
            asked = (request.terms for request in lately)
            if entry.turn >= since or any(_is_about(entry, words) for words in asked):
                yield entry.id


def _is_about(document: Entry, words: frozenset[str]) -> bool:
    assert document.request
    if words & _ANY_DOCUMENT:
        return True
    if attached := document.request.attachments:  # Its own words cannot be seen from here.
        return bool(words & document.request.terms.union(terms(attached)))
    own = document.memo("terms", lambda entry: frozenset(terms(entry.text[:SCANNED_CHARS])))
    return len(words & own) >= SHARED_TERMS * len(words) > 0
