"""Pins a session's system prompt and tools, when it starts or when its user asks."""

from __future__ import annotations

import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from msgspec import structs

from warmfront.shared.errors import NotFound
from warmfront.shared.records.messages import Prefix, Text
from warmfront.shared.records.session_log import Asked, LogEvent, Pinned
from warmfront.shared.store import Store
from warmfront.shared.store.connection import Op, pack
from warmfront.shared.text import digest
from warmfront.workers.agent.metered_call import Meter
from warmfront.workers.agent.session import OpenSession
from warmfront.workers.cache.policy import padding
from warmfront.workers.cache.policy.diagnosis import difference
from warmfront.workers.cache.policy.prefixes import usage_key
from warmfront.workers.context.entries import Entry
from warmfront.workers.context.head import Head
from warmfront.workers.context.repairs import without_any_thinking, without_lost_tools
from warmfront.workers.providers.base import Request
from warmfront.workers.tools.builtin import definitions
from warmfront.workers.tools.discovery.presentation import choose_favourites, present
from warmfront.workers.tools.execution.toolbox import Toolbox

CHANGES_TO_WARN = 3

logger = logging.getLogger("warmfront")


@dataclass(frozen=True)
class PrefixPinner:
    session: OpenSession
    toolbox: Toolbox
    store: Store
    meter: Meter
    load_head: Callable[[str], Head]

    def open_turn(self, asked: Asked, after: Sequence[Op]) -> None:
        """Commits the message, behind the prefix that it is to be answered under."""
        pinned, setup = self.session.view.pinned, self.session.run.setup
        if pinned is None or (setup.repin and pinned.agent != self.session.run.agent):
            return self._pin_agent(asked, after)
        events: list[LogEvent] = []
        reports = self.toolbox.changes()
        appended = setup.appended or pinned.appended
        allowed = pinned.allowed_tools if setup.allowed_tools is None else setup.allowed_tools
        if (appended, allowed) != (pinned.appended, pinned.allowed_tools):
            system = _own_system(pinned.role, appended, allowed)
            changed = structs.replace(
                pinned, system=system, appended=appended, allowed_tools=allowed
            )
            events += [*without_any_thinking(self.session.view, "prefix_changed"), changed]
            reports.append(
                self.session.journal.event("cache.prefix", change="the session's own instructions")
            )
        self.session.journal.commit([*events, asked], reports, after=after)

    def _pin_agent(self, asked: Asked, after: Sequence[Op]) -> None:
        run, view, setup, before = (
            self.session.run,
            self.session.view,
            self.session.run.setup,
            self.session.view.pinned,
        )
        text = self.session.agent.system_text
        own_role = len(self.session.agent.instructions) if self.session.agent.role else len(text)
        common = own_role if setup.common_chars is None else setup.common_chars
        role = "" if setup.role_in_message else text[common:].strip()

        base, ops = self._base_prefix(text[:common])
        base_ref = digest(pack(base))
        prefix = self._with_padding(base, base_ref)
        ref, hold = self.store.blobs.hold(run.owner, pack(prefix))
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
            reports.append(
                self.session.journal.event("cache.prefix", prefix=ref, tokens=tokens, change=change)
            )
        stale = without_any_thinking(view, "prefix_changed") if changed else []
        stale += without_lost_tools(view, {tool.name for tool in prefix.tools})
        if before is None:
            used = usage_key(self.session.model, base_ref)
            ops.append(self.store.agent_stats.record_prefix(run.agent_name, run.session, ref, used))
        results = self.session.journal.commit(
            [*stale, pinned, asked], reports, [hold], [*after, *ops]
        )
        if before is None:
            self._warn_if_unstable(prefix, *results[-1])

    def _base_prefix(self, instructions: str) -> tuple[Prefix, list[Op]]:
        agent, ask, store = self.session.agent, self.session.run.ask, self.store
        tools = self.toolbox.all_tools()
        favourites: frozenset[str] = frozenset()
        if tools:
            favourites = choose_favourites(*store.agent_stats.tool_use(agent.name))
        policy = agent.tool_policy
        if forced := agent.settings.forced_tool:
            policy = policy.model_copy(update={"always_load": (*policy.always_load, forced)})
        shown = present(
            tools,
            policy,
            tier=agent.tool_policy.tier or self.session.model.tool_tier,
            channel=ask.channel,
            trust=ask.trust or "user",
            favourites=favourites,
        )
        defers = any(tool.deferred for tool in shown.tools)
        listed = (*definitions.definitions(agent, defers=defers), *shown.tools)
        system = tuple(part for part in (instructions, shown.index) if part.strip())
        ops = [store.agent_stats.record_session(agent.name, favourites)] if defers else []
        return Prefix(listed, system), ops

    def _with_padding(self, prefix: Prefix, ref: str) -> Prefix:
        policy, model, tokens = (
            self.session.agent.cache,
            self.session.model,
            Head(ref, prefix).tokens,
        )
        if not (policy.enabled and policy.pad and padding.falls_a_little_short(tokens, model)):
            return prefix
        name = usage_key(model, ref)
        use = self.store.agent_stats.prefix_use(self.session.run.agent_name, name)
        if not padding.padding_pays(tokens, model, use):
            return prefix

        def count(candidate: Prefix) -> int:
            message = Entry(0, "user", (Text("."),))
            request = Request(model, Head("", candidate), [message], 0)
            counted = self.meter.count_tokens(request)
            if counted is None:
                raise LookupError
            return counted

        words = use.padding_words
        if words is None:
            try:
                words = self.store.agent_stats.fix_padding(
                    name, padding.words_needed(prefix, model, count)
                )
            except LookupError:
                return prefix
        return padding.padded(prefix, words)

    def _warn_if_unstable(self, prefix: Prefix, previous: bytes, changes: int) -> None:
        if changes < CHANGES_TO_WARN:
            return
        try:
            found = difference(self.load_head(previous.decode()).prefix, prefix)
        except NotFound:
            return
        if math.log(changes / CHANGES_TO_WARN, 2).is_integer():
            logger.warning(
                "Agent %r has begun %d sessions in a row with a new prefix, so none reads "
                "another's cache. What changes: %s. Send changing values with the message.",
                self.session.run.agent_name,
                changes,
                found.where,
            )
        self.session.journal.report(self.session.journal.event("cache.unstable", part=str(found)))


def _own_system(role: str, appended: str, allowed: Sequence[str] | None) -> tuple[str, ...]:
    narrowing = ""
    if allowed is not None:
        names = ", ".join(sorted(allowed)) or "none"
        narrowing = f"Apart from built-in tools, this conversation may use only these: {names}."
    return tuple(part for part in (role, appended, narrowing) if part.strip())
