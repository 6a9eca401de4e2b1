"""The agent, its tools and its guardrail. A cluster's workers load it with `--app bot`."""

import os
import re
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from pydantic import BaseModel

from warmfront import Agent, Block, RunContext, hook, resource, tool

APPROVAL_ABOVE_USD = 50
ORDERS = {
    "outdoor-shop": {"A-1001": ("Two-person tent", 240), "A-1002": ("Head torch", 25)},
    "book-shop": {"B-2001": ("World atlas", 80), "B-2002": ("Paperback", 12)},
}


class Customer(BaseModel):
    id: str


@resource
def refunds():
    path = os.environ.get("SUPPORT_DATABASE") or Path(tempfile.gettempdir()) / "refunds.sqlite"
    with closing(sqlite3.connect(path, isolation_level=None, check_same_thread=False)) as database:
        database.execute(
            "CREATE TABLE IF NOT EXISTS refunds (call TEXT PRIMARY KEY, shop, customer, item, usd,"
            " UNIQUE (shop, customer, item))"
        )
        yield database


@tool(read_only=True, idempotent=True)
def orders(ctx: RunContext[Customer]) -> list[dict]:
    """The customer's orders."""
    found = ORDERS[ctx.tenant].items()
    return [{"order": order, "item": item, "usd": usd} for order, (item, usd) in found]


@tool(idempotent=True, approval=lambda ctx, arguments: arguments["usd"] > APPROVAL_ABOVE_USD)
def refund(ctx: RunContext[Customer], order: str, usd: float) -> str:
    """Refund an order, in full or in part. Each can be refunded once."""
    database, place = ctx.resource(refunds), (ctx.tenant, ctx.deps.id, order)
    # After a crash the call comes again with the same id, and so is not paid twice.
    database.execute(
        "INSERT OR IGNORE INTO refunds VALUES (?, ?, ?, ?, ?)", (ctx.call_id, *place, usd)
    )
    if not database.execute("SELECT 1 FROM refunds WHERE call = ?", (ctx.call_id,)).fetchall():
        return f"Order {order} has been refunded already."
    return f"Refunded ${usd:g} for order {order}."


@hook("before_tool")
def within_the_price(ctx, call):
    if call.name == "refund":
        _, price = ORDERS[ctx.tenant].get(call.input["order"], ("", 0))
        if not 0 < call.input["usd"] <= price:
            raise Block("The customer has no such order, or paid less for it.")


@hook("message")
def mask_cards(ctx, text):
    return re.sub(r"\b\d(?:[ -]?\d){12,18}\b", "[card number]", text)


bot = Agent(
    name="support",
    model="claude-sonnet-5-6",
    instructions="You are a shop's support agent. Look the orders up before you refund. Be brief.",
    tools=[orders, refund],
    hooks=[mask_cards, within_the_price],
)
