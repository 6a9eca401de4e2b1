"""What users have said, kept apart so that it can be quoted once it has left the prompt."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from warmfront.shared.definitions.tools import Trust
from warmfront.shared.records.messages import Media
from warmfront.shared.text import shorten, tagged
from warmfront.workers.context.previews import preview
from warmfront.workers.search.words import terms

DOCUMENT_CHARS = 4_000
"""A longer message is a document: too long to quote, and likely to be asked about again."""
LABEL_CHARS = 600
RULE_CHARS = 1_000
REQUESTS_KEPT = 400
_RULE = re.compile(
    r"(?i)\b(?:never|always|must|only|do not|don['\u2019]t|avoid|from now on|remember|prefer"
    r"|important|make sure|rule)\b"
)


@dataclass(frozen=True)
class Request:
    id: int
    turn: int
    trust: Trust
    text: str
    """Of a document, only its start and its end."""
    chars: int
    attachments: str

    @classmethod
    def of(cls, id: int, turn: int, trust: Trust, text: str, media: Sequence[Media]) -> Request:
        kept = text if len(text) <= DOCUMENT_CHARS else preview(text, id, LABEL_CHARS)
        names = shorten(", ".join(one.name or one.media_type for one in media), 200)
        return cls(id, turn, trust, kept, len(text), names)

    @property
    def is_document(self) -> bool:
        return self.chars > DOCUMENT_CHARS or bool(self.attachments)

    @cached_property
    def is_rule(self) -> bool:
        """A guess, which only decides what is quoted first."""
        return self.chars <= RULE_CHARS and _RULE.search(self.text) is not None

    @cached_property
    def terms(self) -> frozenset[str]:
        return frozenset(terms(self.text))

    @cached_property
    def quoted(self) -> str:
        label = f"ref {self.id}, {self.trust}"
        if self.attachments:
            label += f", with {self.attachments}, which recall(ref={self.id}) shows"
        elif self.is_document:
            label += ", a pasted document"
        return tagged("earlier_message", self.text, label)


def by_priority(requests: Sequence[Request]) -> Iterator[Request]:
    """Documents' labels, then what reads like a rule, then the oldest and the newest in turn."""
    yield from (request for request in reversed(requests) if request.is_document)
    messages = [request for request in requests if not request.is_document]
    for tier in ([r for r in messages if r.is_rule], [r for r in messages if not r.is_rule]):
        for n in range(len(tier)):
            yield tier[-1 - n // 2] if n % 2 else tier[n // 2]


def with_request(requests: tuple[Request, ...], new: Request) -> tuple[Request, ...]:
    if len(requests) >= REQUESTS_KEPT:
        kept = list(by_priority(requests))[: REQUESTS_KEPT * 3 // 4]
        requests = tuple(sorted(kept, key=lambda request: request.id))
    return (*requests, new)


def quotes(requests: Sequence[Request], chars: int) -> str:
    """As many as fit, in the order that they were said. A document always gets its label."""
    chosen = []
    for request in by_priority(requests):
        if request.is_document:
            chosen.append(request)
        elif len(request.quoted) <= chars:
            chosen.append(request)
            chars -= len(request.quoted)
    if not chosen:
        return ""
    which = "The" if len(chosen) == len(requests) else "Some of the"
    heading = f"[{which} user's earlier messages, already answered. Rules in them still hold.]"
    chosen.sort(key=lambda request: request.id)
    return "\n".join([heading, *(request.quoted for request in chosen)])
