"""What the simulated model says. The replies are scripted, at the length of real reports."""

from __future__ import annotations

import re

from warmfront.orchestrator.demo import market
from warmfront.orchestrator.demo.desk import ANALYSTS
from warmfront.simulator.request import Request
from warmfront.simulator.script import Answer, Reply, ToolCall

CASE_CHARS = 4_500
_VIEWS = {
    "prices": "The trend is up, with medium confidence. The stock has climbed steadily to about "
    "$84, and its daily range is about $1.40. Volume does not confirm or contradict the move.",
    "accounts": "The business is sound, with medium confidence. Sales grow about 4% a quarter and "
    "profit turns into cash. Inventory has grown faster than sales, which needs watching.",
    "news": "The news is mixed, with low confidence. A design win and a passed audit help, while "
    "slower industrial orders and a rival's price cut hurt. Results are due in eight days.",
    "sentiment": "The trade is getting crowded, with medium confidence. Mentions and tone have "
    "risen together while short interest has fallen, so fewer doubters are left to convert.",
    "bull": "Buy. Sales compound, margins hold and profit arrives as cash. The inventory is there "
    "for the new car platform. I am wrong if the next results show sales falling behind it.",
    "bear": "Wait. Inventory is outrunning sales just as a rival cuts prices, and the crowd is "
    "already in. I am wrong if the next results show inventory falling with the margin intact.",
    "trader": "Buy 2% of the portfolio between $83 and $85, with a stop at $78 and a target of "
    "$97. That is half size, because results are eight days away. The loss at the stop is 0.14% "
    "of the portfolio, and the industry rises to 16%. Review on the day after results.",
    "manager": "Approved: buy 2% between $83 and $85, stop at $78. Add nothing until results show "
    "inventory back in line with sales.",
}


def script(request: Request) -> Answer:
    seat = re.findall(r"Your seat on the desk: (\w+)\.", request.text)[-1]
    view = _VIEWS[seat]
    if seat in ANALYSTS and not request.tool_results:
        call = ToolCall(ANALYSTS[seat].name, {"ticker": market.TICKER})
        return Reply(tool_calls=[call], decode_seconds=0)
    if seat in ANALYSTS:
        return f"{view}\n\nThe data behind this:\n{request.tool_results[0].text}"
    if seat in ("bull", "bear"):
        shown = market.briefing(len(set(re.findall(r"PEER\d+", request.text))))
        return f"{view}\n\nFor comparison:\n{shown[:CASE_CHARS].rpartition('PEER')[0]}"
    return view
