"""The errors of OpenAI and of the servers that imitate it, by what they mean for a run."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import Any

from warmfront.workers.providers import transport
from warmfront.workers.providers.base import FaultKind, ProviderFault

_SIGNS: tuple[tuple[str, FaultKind], ...] = (
    (r"insufficient_quota|billing_hard_limit|billing_not_active|spend_limit_exceeded", "quota"),
    (
        r"context_length_exceeded|prompt is too long|exceeds the context window"
        # More tokens than a minute allows, which no wait mends.
        r"|Request too large for",
        "too_long",
    ),
    (
        r"invalid_encrypted_content|of type 'reasoning' was provided without"
        r"|Invalid `signature`|bound to a different conversation",
        "stale_thinking",
    ),
    (
        r"\binvalid_(?:base64_)?image|\bimage_(?:too|parse|file|content)_|\binvalid_file\b"
        r"|image input is not supported|support image input|not a multimodal model"
        r"|unsupported content\[\]\.type",
        "attachment",
    ),
    (r"resource_unavailable|server_is_overloaded|\bslow_down\b", "overloaded"),
    # The server could not read what its own model wrote, and another try may do better.
    (r"tool_use_failed|json_validate_failed", "transient"),
    # llama.cpp answers 500 to a request that its chat template cannot render.
    (r"requires --jinja|Jinja Exception", "invalid"),
)
_STATUSES = {
    "rate_limit_exceeded": 429,
    "rate_limit_error": 429,
    "token_limit_exceeded": 429,
    "invalid_api_key": 401,
    "authentication_error": 401,
    "invalid_request_error": 400,
    "invalid_prompt": 400,
    "content_filter": 400,
    "bio_policy": 400,
    "cyber_policy": 400,
    "misalignment_policy_violation": 400,
    "data_residency_mismatch": 400,
}
"""What each error in a stream would be outside one. Any other is a 500."""
_TRY_AGAIN = re.compile(r"try again in (\d{1,9}(?:\.\d+)?) ?(ms|s)", re.IGNORECASE)


def status_fault(who: str, status: int, body: str, headers: Mapping[str, str]) -> ProviderFault:
    try:
        parsed = json.loads(body)
    except (ValueError, RecursionError):
        parsed = body.strip()
    kind, said = _kind_of(status, body), _message(parsed)
    return ProviderFault(
        kind,
        f"{who} answered {status}: {said}",
        billed=status == 400 and kind == "transient",
        retry_after=_retry_after(headers, said),
    )


def stream_fault(who: str, error: Any, *, billed: bool) -> ProviderFault:
    """For an error that has no status of its own: in a stream, or in a batch."""
    fields = error if isinstance(error, dict) else {}
    codes = (str(fields.get(name)) for name in ("status_code", "code", "type"))
    statuses = (int(c) if re.fullmatch(r"[45]\d\d", c) else _STATUSES.get(c) for c in codes)
    kind, said = _kind_of(next(filter(None, statuses), 500), str(error)), _message(error)
    message = f"{who} failed: {said}"
    return ProviderFault(kind, message, billed=billed, retry_after=_retry_after({}, said))


def _kind_of(status: int, body: str) -> FaultKind:
    named = (kind for sign, kind in _SIGNS if re.search(sign, body))
    return next(named, None) or transport.kind_of(status, body)


def _message(error: Any) -> str:
    if isinstance(error, list) and error:
        return _message(error[0])
    if not isinstance(error, dict):
        return str(error)
    if error.get("error") and not error.get("message"):
        return _message(error["error"])
    metadata = error.get("metadata")
    # OpenRouter keeps the words of the provider behind it apart from its own.
    upstream = metadata.get("raw", "") if isinstance(metadata, dict) else ""
    return f"{error.get('message') or error.get('detail') or error} {upstream}".strip()


def _retry_after(headers: Mapping[str, str], said: str) -> float:
    for name, seconds in (("retry-after-ms", 0.001), ("retry-after", 1)):
        if re.fullmatch(r"\d{1,9}(\.\d+)?", headers.get(name, "")):
            return float(headers[name]) * seconds
    found = _TRY_AGAIN.search(said)
    return float(found[1]) * (0.001 if found[2] == "ms" else 1) if found else 0
