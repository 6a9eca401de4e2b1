"""Fixes a session's system prompt and tools, when it starts or when its user asks."""

from __future__ import annotations

import logging
import math
from collections.abc import Sequence

from msgspec import structs

from warmfront.shared.errors import NotFound
from warmfront.shared.log import Asked, LogEvent, Pinned
from warmfront.shared.messages import Prefix, Text
from warmfront.shared.store.connection import Op, pack
from warmfront.shared.text import digest
from warmfront.workers import calls
from warmfront.workers.cache import padding
from warmfront.workers.cache.diagnosis import difference
from warmfront.workers.cache.prefixes import usage_key
from warmfront.workers.context.entries import Entry
from warmfront.workers.context.repairs import without_any_thinking, without_lost_tools
from warmfront.workers.context.view import Head
from warmfront.workers.providers.base import Request
from warmfront.workers.tools import built_in
from warmfront.workers.tools.presentation import choose_favourites, present
from warmfront.workers.tools.toolbox import Toolbox
from warmfront.workers.work import Work

CHANGES_TO_WARN = 3

logger = logging.getLogger("warmfront")


def open_turn(work: Work, toolbox: Toolbox, asked: Asked, after: Sequence[Op]) -> None:
    """Commits the message, behind the prefix that it is to be answered under."""
    pinned, setup = work.view.pinned, work.run.setup
    if pinned is None or (setup.repin and pinned.agent != work.run.agent):
        return _pin_agent(work, toolbox, asked, after)
    events: list[LogEvent] = []
    reports = toolbox.changes()
    appended = setup.appended or pinned.appended
    allowed = pinned.allowed_tools if setup.allowed_tools is None else setup.allowed_tools
    if (appended, allowed) != (pinned.appended, pinned.allowed_tools):
        system = _own_system(pinned.role, appended, allowed)
        changed = structs.replace(pinned, system=system, appended=appended, allowed_tools=allowed)
        events += [*without_any_thinking(work.view, "prefix_changed"), changed]
        reports.append(work.journal.event("cache.prefix", change="the session's own instructions"))
    work.journal.commit([*events, asked], reports, after=after)


def _pin_agent(work: Work, toolbox: Toolbox, asked: Asked, after: Sequence[Op]) -> None:
    run, view, setup, before = work.run, work.view, work.run.setup, work.view.pinned
    text = work.agent.system_text
    own_role = len(work.agent.instructions) if work.agent.role else len(text)
    common = own_role if setup.common_chars is None else setup.common_chars
    role = "" if setup.role_in_message else text[common:].strip()

    base, ops = _base_prefix(work, toolbox, text[:common])
    base_ref = digest(pack(base))
    prefix = _with_padding(work, base, base_ref)
    ref, hold = work.store.blobs.hold(run.owner, pack(prefix))
    appended = setup.appended or (before.appended if before else "")
    allowed = (
        before.allowed_tools if before and setup.allowed_tools is None else setup.allowed_tools
    )
    pinned = Pinned(
        ref, base_ref, run.agent, _own_system(role, appended, allowed), role, appended, allowed
    )

    changed = before is not None and (before.prefix, before.system) != (ref, pinned.system)
    reports = []
    if before is None or changed:
        change = str(difference(view.head.prefix, prefix)) if before else "the session began"
        tokens = Head(ref, prefix).tokens
        reports.append(work.journal.event("cache.prefix", prefix=ref, tokens=tokens, change=change))
    stale = without_any_thinking(view, "prefix_changed") if changed else []
    stale += without_lost_tools(view, {tool.name for tool in prefix.tools})
    if before is None:
        used = usage_key(work.model, base_ref)
        ops.append(work.store.warmth.record_prefix(run.agent_name, run.session, ref, used))
    results = work.journal.commit([*stale, pinned, asked], reports, [hold], [*after, *ops])
    if before is None:
        _warn_if_unstable(work, prefix, *results[-1])


def _base_prefix(work: Work, toolbox: Toolbox, instructions: str) -> tuple[Prefix, list[Op]]:
    agent, ask, warmth = work.agent, work.run.ask, work.store.warmth
    tools = toolbox.all_tools()
    favourites: frozenset[str] = frozenset()
    if tools:
        favourites = choose_favourites(*warmth.tool_use(agent.name))
    shown = present(
        tools,
        agent.tool_policy,
        tier=agent.tool_policy.tier or work.model.tool_tier,
        channel=ask.channel,
        trust=ask.trust or "user",
        favourites=favourites,
    )
    defers = any(tool.deferred for tool in shown.tools)
    definitions = (*built_in.definitions(agent, defers=defers), *shown.tools)
    system = tuple(part for part in (instructions, shown.index) if part.strip())
    ops = [warmth.record_session(agent.name, favourites)] if defers else []
    return Prefix(definitions, system), ops


def _own_system(role: str, appended: str, allowed: Sequence[str] | None) -> tuple[str, ...]:
    narrowing = ""
    if allowed is not None:
        names = ", ".join(sorted(allowed)) or "none"
        narrowing = f"Apart from built-in tools, this conversation may use only these: {names}."
    return tuple(part for part in (role, appended, narrowing) if part.strip())


def _with_padding(work: Work, prefix: Prefix, ref: str) -> Prefix:
    policy, model, tokens = work.agent.cache, work.model, Head(ref, prefix).tokens
    if not (policy.enabled and policy.pad and padding.falls_a_little_short(tokens, model)):
        return prefix
    name = usage_key(model, ref)
    use = work.store.warmth.prefix_use(work.run.agent_name, name)
    if not padding.padding_pays(tokens, model, use):
        return prefix

    def count(candidate: Prefix) -> int:
        message = Entry(0, "user", (Text("."),))
        request = Request(model, Head("", candidate), [message], 0, work.store.blobs.get)
        counted = calls.count_tokens(work, request)
        if counted is None:
            raise LookupError
        return counted

    words = use.padding_words
    if words is None:
        try:
            words = work.store.warmth.fix_padding(name, padding.words_needed(prefix, model, count))
        except LookupError:
            return prefix
    return padding.padded(prefix, words)


def _warn_if_unstable(work: Work, prefix: Prefix, previous: bytes, changes: int) -> None:
    if changes < CHANGES_TO_WARN:
        return
    try:
        found = difference(work.runtime.library.head(previous.decode()).prefix, prefix)
    except NotFound:
        return
    if math.log(changes / CHANGES_TO_WARN, 2).is_integer():
        logger.warning(
            "Agent %r has begun %d sessions in a row with a new prefix, so none reads another's "
            "cache. What changes: %s. Send changing values with the message instead.",
            work.run.agent_name,
            changes,
            found.where,
        )
    work.journal.report(work.journal.event("cache.unstable", part=str(found)))
