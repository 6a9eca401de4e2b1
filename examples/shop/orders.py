"""The bot's tools, over made-up orders. Put your own order system here."""

from warmfront import tool

ORDERS = {
    "A-1001": {"item": "two-person tent", "paid_usd": 240.0, "delivered_days_ago": 12},
    "A-1002": {"item": "head torch", "paid_usd": 35.0, "delivered_days_ago": 70},
}


@tool(read_only=True, idempotent=True)
def find_order(order: str) -> dict:
    """What was bought, what was paid and when it was delivered."""
    if order not in ORDERS:
        raise ValueError(f"There is no order {order}.")
    return ORDERS[order]


@tool(approval=True)
def refund(order: str, usd: float, reason: str) -> str:
    """Pay money back to the customer's card."""
    details = find_order(order)
    left = details["paid_usd"] - details.get("refunded_usd", 0)
    if not 0 < usd <= left:
        raise ValueError(f"At most ${left:.2f} can be refunded.")
    details["refunded_usd"] = details.get("refunded_usd", 0) + usd
    return f"Refunded ${usd:.2f} for order {order}."
