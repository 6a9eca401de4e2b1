"""What one model step saved against a plain cached loop, by mechanism.

The step is priced again and again, from the plain loop's call to the one that was made, with one
mechanism added each time. So the differences add up to the whole.
"""

from __future__ import annotations

import math

from msgspec import structs

from warmfront.shared import plain_loop
from warmfront.shared.definitions.tools import DISCOVER, RECALL
from warmfront.shared.records.messages import ToolCall
from warmfront.shared.records.usage import Usage
from warmfront.workers.agent.metered_call import Answer
from warmfront.workers.agent.session import OpenSession
from warmfront.workers.context.omissions import Omitted, padding_tokens


def savings_of(session: OpenSession, answer: Answer) -> Usage:
    """Before the reply is committed, while the view is still the prompt that was sent."""
    view, reply, own = session.view, answer.completion, session.model
    tokens, factor = reply.tokens, 1 + reply.surcharge
    if not reply.billed:
        return Usage()
    if session.run.is_check or (
        session.usual_model and view.progress and view.progress.corrections
    ):
        # The cheaper model's first answer has been credited with the plain loop's call.
        usd = own.usd(tokens) * factor + own.fees(tokens)
        unsent = own.usd_without_cache(tokens) * factor + own.fees(tokens)
        return Usage(usd_saved_model=-usd, usd_saved_tier=usd - answer.usd, usd_not_sent=-unsent)
    if reply.first_pass:  # The passes of server tools would cost a plain loop the same.
        tokens = structs.replace(reply.first_pass, output=tokens.output)
    model, last = session.usual_model or own, view.last_call
    is_warm = last is not None and answer.at < last.at + model.lifetime("5m")
    # Only a call itself shows whether other sessions keep its prefix warm.
    prefix = min(tokens.prompt, view.head.tokens * view.scale)
    shared = max(0 if last else tokens.read, prefix if tokens.read or session.run.item else 0)
    agent, is_last_turn = session.agent, session.run.follow_up in ("nothing", "prefix")
    is_one_call = is_last_turn and not (last or agent.tools or agent.mcp_servers or agent.delegates)
    marked = max(prefix, tokens.read + tokens.written) if is_one_call else math.inf
    padding = view.scale * padding_tokens(view.head.prefix)

    def cached_usd(prompt: float, warm: float, output: int) -> float:
        """Without the padding, which is one of the ways of caching."""
        return plain_loop.cached_usd(
            model, prompt - padding, warm - padding, output, marked=marked - padding
        )

    def extra(omitted: Omitted, *, tools: bool) -> float:
        return view.scale * (omitted.history + tools * (view.head.withheld + omitted.tools))

    def plain(*, tools: bool, is_made: bool) -> float:
        warm = shared and shared + tools * view.scale * view.head.withheld
        if last and is_warm:
            warm = last.tokens.prompt + extra(view.omitted_at_call, tools=tools)
        prompt = tokens.prompt + extra(view.omitted, tools=tools)
        usd = cached_usd(prompt, warm, tokens.output)
        # Of a call that is not made, only the writes count: the next one takes them as done.
        return usd if is_made else usd - cached_usd(prompt, prompt, tokens.output)

    # A plain loop makes no call to fetch what it never left out.
    calls = [block for block in reply.blocks if isinstance(block, ToolCall)]
    names = {call.name for call in calls}
    is_work = not calls or not all(
        call.name in (RECALL, DISCOVER) or view.earlier_result(call)[1] is False for call in calls
    )
    whole = plain(tools=True, is_made=is_work)
    deferred = plain(tools=False, is_made=is_work or DISCOVER in names)
    kept = last.tokens.prompt if last and not view.edited_since_call else tokens.read
    edited = cached_usd(tokens.prompt, kept if is_warm else shared, tokens.output)
    listed, paid = model.usd(tokens), own.usd(tokens)
    everything = tokens.prompt - padding + extra(view.omitted, tools=True)
    uncached = plain_loop.uncached_usd(model, everything, tokens.output) * is_work
    return Usage(
        usd_saved_deferral=(whole - deferred) * factor,
        usd_saved_editing=(deferred - edited) * factor,
        usd_saved_caching=(edited - listed) * factor,
        usd_saved_model=(listed - paid) * factor,
        usd_saved_tier=own.bill(reply.tokens, reply.surcharge) - answer.usd,
        usd_not_sent=(uncached - own.usd_without_cache(tokens)) * factor,
    )
