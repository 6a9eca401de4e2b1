"""Blanks secrets out of text that is bound for a model, the history or a log."""

from __future__ import annotations

import contextlib
import copy
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from urllib.parse import quote, quote_plus

from warmfront.shared.text import well_formed

BLANK = "***"
SECRET_CHARS = 6
"""Shorter values, such as `1` or `debug`, would blank out ordinary words."""
_SECRET_NAME = re.compile(r"(?i)KEY(?!BOARD)|TOKEN|SECRET|PASSW|PASS$|_PWD$|CREDENTIAL|AUTH(?!OR_)")
_SECRET_HEADER = re.compile(
    r"(?i)(?:auth|authorization|(?:api|access|virtual|subscription)[-_]?key|token|cookie)$"
    r"|secret|passw|credential"
)
_OWN_NAME = re.compile(r"ANTHROPIC_|GEMINI_|GOOGLE_|OPENAI_|AWS_|WARMFRONT_")
_URL_PASSWORD = re.compile(r"(?<=://)([^\s/:@]{0,200}:)(?!\d{1,5}/)([^\s\"']{1,500})(?=@)")
_LABEL = r"(?:api[_-]?key|token|secret(?:_?key)?|passw(?:or)?d|passphrase|[_-]pass|\bpwd)"
_QUOTED = re.compile(
    rf"""(?i)((?:(?<!ed ){_LABEL}["']?(?:=|: ?)|--[\w-]{{0,20}}{_LABEL}["'], ?)(["']))"""
    r"[^\n]{1,500}?(?=\2)"
)
_COOKIES = re.compile(r"""(?i)(\bcookie["']?: ?["']?)[^\n"']+""")
_LABELLED = re.compile(
    rf"""(?ix)(
        [?&](?:[\w-]{{0,30}}(?:key|token|secret|signature|credential)|sig)=
        | {_LABEL}["']?(?:=|["']:\ ?|:\ ) | --[\w-]{{0,20}}{_LABEL}\ (?!-)
        | \bauthorization["']?[:=]\ ?["']?(?:basic\ |bearer\ |token\ )?
        | \bbearer\ (?=\S{{12}})
    )(?=[^\s&"']*[\d_*-]|[^\s&"']{{12}})[^\s&"',;)]{{4,}}"""
)
_KEY_SHAPES = re.compile(
    r"\b(?:[sr]k[-_](?:ant|proj|live|test)[\w-]{8,}|sk-\w{20,}|AIza[\w-]{30,}|gh[pousr]_\w{20,}"
    r"|github_pat_\w{20,}|xox[abprs]-[\w-]{10,}|A[KS]IA[A-Z0-9]{16}|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]+)"
)


def without(secrets: Iterable[str], text: str) -> str:
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= SECRET_CHARS:
            for form in {secret, quote(secret, safe=""), quote_plus(secret)}:
                text = text.replace(form, BLANK)
    return text


def is_own_variable(name: str) -> bool:
    """Whether it belongs to Warmfront or to a provider's SDK."""
    return _OWN_NAME.match(name) is not None


def is_secret_variable(name: str) -> bool:
    return _SECRET_NAME.search(name) is not None


def holds_key(text: str) -> bool:
    return _KEY_SHAPES.search(text) is not None


def holds_secret(header: str, value: str) -> bool:
    return bool(_SECRET_HEADER.search(header)) or holds_key(value)


class Redactor:
    def __init__(self, environment: Mapping[str, str], *passwords: str) -> None:
        own = {name: value for name, value in environment.items() if is_own_variable(name)}
        self._own = {*_secrets_in(own), *filter(_is_no_word, passwords)}
        self._environment = environment

    def with_variables(self, names: Iterable[str]) -> Redactor:
        """One that also takes the values of these for the worker's own keys."""
        wider = copy.copy(self)
        values = (self._environment.get(name, "").strip() for name in names)
        wider._own = {*self._own, *filter(_is_no_word, values)}
        return wider

    def result(self, text: str) -> str:
        """What a tool meant to return keeps all but the worker's own keys."""
        return without(self._own, text)

    def exception(self, error: BaseException, chars: int) -> str:
        """Its type and message, from a user's code. The caller shortens it to `chars`."""
        said = type(error).__name__
        with contextlib.suppress(Exception):  # Its __str__ is the user's code too.
            said += f": {error}"
        return self.error(well_formed(said[: 2 * chars]))

    def error(self, text: str) -> str:
        """Libraries quote URLs, headers and settings in their errors."""
        text = without({*self._own, *_secrets_in({**self._environment, **os.environ})}, text)
        for labelled in (_URL_PASSWORD, _QUOTED, _COOKIES, _LABELLED):
            text = labelled.sub(rf"\1{BLANK}", text)
        return _KEY_SHAPES.sub(BLANK, text)


def _secrets_in(environment: Mapping[str, str]) -> Iterator[str]:
    for name, value in environment.items():
        found = [match[2] for match in _URL_PASSWORD.finditer(value)]
        if is_secret_variable(name) and not os.path.isabs(value):
            found.append(value)
        yield from filter(_is_no_word, found)


def _is_no_word(value: str) -> bool:
    return len(value) >= 12 or not (value.isalpha() or value.isdigit())
