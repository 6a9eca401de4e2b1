"""What the simulated model says."""

import json
import random
import re

from warmfront.simulator import Reply, ToolCall

OPENINGS = ["Certainly.", "Of course.", "Gladly.", "Right away."]
TERMS = "Returns are free for thirty days, if the item is unused and in its box. " * 30


def script(request):
    asked = request.user_text.splitlines()[-1].lower()
    if not request.tool_results:
        if "order" in asked or "refund" in asked:
            return ToolCall("orders")
        if "terms" in asked:
            return Reply(TERMS, decode_seconds=20, pieces=300)
        return _said("Ask about your orders, a refund, or our terms.")
    result = request.tool_results[0]
    if result.name == "refund":
        return _said("I cannot refund that." if result.is_error else result.text.splitlines()[-1])
    # A result that repeats an earlier one only points to it.
    orders = json.loads(re.findall(r'\[\{"order".*\]', request.text)[-1])
    for order in orders:
        if "refund" in asked and order["item"].split()[-1].lower() in asked:
            return ToolCall("refund", {"order": order["order"], "usd": order["usd"]})
    return _said("You have: " + ", ".join(f"{o['item']} (${o['usd']})" for o in orders) + ".")


def _said(text):
    return Reply(f"{random.choice(OPENINGS)} {text}", decode_seconds=0.5, pieces=10)
