"""Each assumption, the calls that test it, and the setting that does without it."""

from __future__ import annotations

import json
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple

from warmfront.shared.json_schema.validation import problems_with
from warmfront.shared.records.messages import (
    Prefix,
    Text,
    ToolCall,
    ToolDef,
    ToolReference,
    text_of,
)
from warmfront.shared.text import CHARS_PER_TOKEN
from warmfront.workers.agent.metered_call import COUNT_MARGIN
from warmfront.workers.cache.policy.breakpoints import Markers
from warmfront.workers.context.entries import Entry
from warmfront.workers.context.head import Head
from warmfront.workers.probes.caller import Caller, OverBudget
from warmfront.workers.providers.base import Completion, ProviderFault, Request

MAX_TOKENS = 2_048
IMPLICIT_TRIES = 3
_NO_ARGUMENTS = {"type": "object", "properties": {}}
_SCHEMA = {
    "type": "object",
    "properties": {"shade": {"type": "string", "enum": ["vq7", "xk2"]}},
    "required": ["shade"],
}
_SUMS = ("What is 847 x 293, less 19 squared?", "Now divide that by 7. What is the remainder?")


class Verdict(NamedTuple):
    check: str
    status: Literal["ok", "warning", "problem"]
    detail: str


class Failed(Exception):
    """An assumption does not hold. `change` is to the model's entry, where one helps."""

    def __init__(self, seen: str, **change: object) -> None:
        super().__init__(seen)
        self.change = change


class Unproven(Exception):
    """The calls showed nothing either way."""


class Probe:
    def __init__(self, caller: Caller) -> None:
        self._caller, self._model = caller, caller.model
        self._cached: Request | None = None

    def verdicts(self) -> Iterator[Verdict]:
        model = self._model
        checks: Sequence[tuple[str, object, Callable[[], str], str]] = (
            ("usage", True, self._usage, "Its budgets and costs cannot be trusted."),
            ("cache", True, self._cache, "Turn it off: Agent(cache=CachePolicy(enabled=False))."),
            ("ping", model.pings, self._ping, self._entry(pings=False)),
            (
                "edit after thinking",
                not model.base_url,
                self._edit,
                "Turn edits off: Agent(context=ContextPolicy(editing=False)).",
            ),
            (
                "deferred tool",
                model.deferred_tools,
                self._deferral,
                self._entry(deferred_tools=False),
            ),
            ("schema", model.structured_output, self._schema, self._entry(structured_output=False)),
        )
        for name, is_assumed, check, remedy in checks:
            try:
                yield Verdict(name, "ok", check() if is_assumed else "Not used on this model.")
            except Failed as failed:
                advice = self._entry(**failed.change) if failed.change else remedy
                yield Verdict(name, "problem", f"{failed} {advice}")
            except (Unproven, OverBudget) as why:
                yield Verdict(name, "warning", f"Not shown. {why}")
            except ProviderFault as fault:
                if fault.passes:
                    yield Verdict(name, "warning", f"Not shown; try again later. {fault}")
                elif name != "usage" and fault.kind not in ("credentials", "quota"):
                    yield Verdict(name, "problem", f"The request was refused: {fault} {remedy}")
                else:
                    yield Verdict(name, "problem", f"A plain call was refused: {fault}")
                    return

    def _entry(self, **change: object) -> str:
        return f"Add to WARMFRONT_MODELS: {json.dumps({self._model.name: change})}"

    def _request(self, prefix: Prefix, *entries: Entry, **fields: Any) -> Request:
        entries = entries or (_said("Reply with the one word: ready"),)
        max_tokens = min(MAX_TOKENS, self._model.max_output)
        return Request(self._model, Head("", prefix), entries, max_tokens, **fields)

    def _usage(self) -> str:
        request = self._request(Prefix(system=(_filler(200),)))
        tokens = self._caller.send(request).tokens
        if not (request.head.tokens / 3 <= tokens.prompt <= request.head.ceiling and tokens.output):
            raise Failed(
                f"About {request.head.tokens} tokens were sent, and the reply reports "
                f"{tokens.prompt} in and {tokens.output} out."
            )
        said = f"{tokens.prompt} tokens in, {tokens.output} out"
        if not self._model.counts_tokens:
            return f"{said}."
        try:
            count = self._caller.provider.api.count_tokens(request)
        except ProviderFault as fault:
            raise (fault if fault.passes else Failed(str(fault), counts_tokens=False)) from None
        if count * COUNT_MARGIN < tokens.prompt:
            raise Failed(f"{said}, but its free count was {count}.", counts_tokens=False)
        return f"{said}; its free count was {count}."

    def _cache(self) -> str:
        model = self._model
        if model.markers:
            return self._marked_cache()
        if model.explicit_cache_min_tokens and model.storage_usd_per_hour is not None:
            return self._explicit_cache(model.explicit_cache_min_tokens)
        request = self._request(_cacheable(2 * model.min_cache_tokens))
        self._caller.send(request)
        for _ in range(IMPLICIT_TRIES):
            if read := self._caller.send(request).tokens.read:
                return f"A repeated prompt read {read:,} tokens."
        raise Unproven(f"{IMPLICIT_TRIES} repeats read nothing, but this cache promises no hit.")

    def _marked_cache(self) -> str:
        request = self._request(_cacheable(self._model.min_cache_tokens), markers=Markers("5m"))
        first = self._caller.send(request).tokens
        second = self._caller.send(request).tokens
        if second.cache_read is None:
            raise Failed("The usage has no count of cached tokens.")
        if not second.read:
            raise Failed(f"A marker wrote {first.written:,} tokens, and the next call read none.")
        self._cached = request
        return f"Wrote {first.written:,} tokens, and read {second.read:,}."

    def _explicit_cache(self, least: int) -> str:
        try:
            with self._caller.explicit_cache(self._request(_cacheable(least))) as request:
                read = self._caller.send(request).tokens.read
        except ProviderFault as fault:
            said = f"An explicit cache was refused: {fault}"
            raise (fault if fault.passes else Failed(said, storage_usd_per_hour=None)) from None
        if not read:
            raise Failed("A call through an explicit cache read none.", storage_usd_per_hour=None)
        return f"An explicit cache was made, and {read:,} tokens were read from it."

    def _ping(self) -> str:
        if self._cached is None:
            raise Unproven("There is no cache to renew.")
        tokens = self._caller.send(replace(self._cached, max_tokens=0)).tokens
        if not tokens.read or tokens.output:
            raise Failed(f"A ping read {tokens.read:,} tokens, and had {tokens.output} of output.")
        return f"Read {tokens.read:,} tokens, with no output."

    def _edit(self) -> str:
        """Changes a message between two replies, and drops what thinking the engine would."""
        one, two = (_said(f"{question} Think it through first.") for question in _SUMS)
        request = self._request(Prefix(), one, thinking="adaptive")
        try:
            first = self._replied(self._caller.send(request))
        except ProviderFault as fault:
            if fault.kind != "invalid":
                raise
            request = replace(request, thinking=1_024)  # Older models take only a budget.
            first = self._replied(self._caller.send(request))
        second = self._replied(self._caller.send(replace(request, entries=[one, first, two])))
        if not (first.has_thinking and second.has_thinking):
            raise Unproven("The model did not think in both replies.")
        binds = self._model.binds_thinking
        edited = [one, first, _said("[Out of view.]"), second.without_thinking if binds else second]
        try:
            self._caller.send(replace(request, entries=[*edited, _said("Reply: ready")]))
        except ProviderFault as fault:
            if fault.kind == "stale_thinking" and not binds:
                raise Failed("Its thinking is bound to the prompt.", binds_thinking=True) from None
            raise
        return f"Accepted, with the later thinking {'dropped' if binds else 'kept'}."

    def _replied(self, reply: Completion) -> Entry:
        blocks = reply.blocks if text_of(reply.blocks) else (Text("I cannot say."),)
        return Entry(0, "reply", blocks, provider=self._model.provider)

    def _deferral(self) -> str:
        finder = ToolDef("find_tools", "Loads more tools.", _NO_ARGUMENTS)
        large = ToolDef("tide_table", _filler(1_000), _NO_ARGUMENTS, deferred=True)
        prefix, call = Prefix((finder, large)), ToolCall("call_1", finder.name, {})
        before = self._caller.send(request := self._request(prefix)).tokens.prompt
        found = Entry(0, "result", (ToolReference(large.name),), call=call)
        entries = [*request.entries, Entry(0, "reply", (call,)), found]
        after = self._caller.send(replace(request, entries=entries)).tokens.prompt
        if after - before < large.tokens / 2:
            raise Failed(
                f"Loading a tool of about {large.tokens:,} tokens took the prompt from "
                f"{before:,} to {after:,}: it was there all along, or never came."
            )
        return f"It cost nothing until it was loaded, and then {after - before:,} tokens."

    def _schema(self) -> str:
        """The prompt does not state the schema, so only enforcement can meet it."""
        request = self._request(Prefix(), _said("Pick a shade. Answer in JSON."))
        schema = self._caller.provider.enforceable(_SCHEMA, request)
        reply = self._caller.send(replace(request, output_schema=schema))
        if reply.stop != "end":
            raise Unproven(f"The reply ended in {reply.stop}.")
        try:
            problems = problems_with(json.loads(text_of(reply.blocks)), _SCHEMA)
        except ValueError:
            problems = "it is not JSON"
        if problems:
            raise Failed(f"The reply does not keep to the schema: {problems}.")
        return "The reply kept to a schema that the prompt did not state."


def _said(text: str) -> Entry:
    return Entry(0, "user", (Text(text),))


def _cacheable(least_tokens: int) -> Prefix:
    return Prefix(system=(_filler(round(least_tokens * 1.5)),))


def _filler(tokens: int) -> str:
    """New each time, so that no earlier run has cached it."""
    line = "The tide at berth {} turns twice a day, and the pilot boards an hour before it. "
    lines = (line.format(n) for n in range(tokens * CHARS_PER_TOKEN // len(line) + 1))
    return f"Harbour notes {uuid.uuid4().hex}. They need no comment. {''.join(lines)}".strip()
