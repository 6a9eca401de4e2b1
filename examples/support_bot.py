"""A support chat in which each refund waits for a person, and each shop has its own cap."""

import sys
from pathlib import Path

from provider import arguments, cost, open_client

import warmfront
from warmfront import Budget, Tenant
from warmfront.simulator import ToolCall

MESSAGES = [
    "Hello, can you find my order A-1001?",
    "The tent's zip broke on the first night. I would like my money back.",
]


def main():
    parser = arguments(__doc__)
    parser.add_argument("--decide", choices=["approve", "reject"], help="instead of being asked")
    options = parser.parse_args()
    if not (options.decide or sys.stdin.isatty()):
        parser.error("there is nobody to ask: pass --decide approve or --decide reject")

    bot = warmfront.load(Path(__file__).parent / "shop" / "bot.yaml")
    shop = Tenant("outdoor-shop", Budget(usd_per_day=20))
    with open_client(options.live, script) as client:
        chat = client.session(bot, tenant=shop, channel="web")
        for message in MESSAGES:
            print(f"Customer: {message}")
            turn = chat.send(message)
            for event in turn.events():
                if event.type == "approval.requested":
                    review(turn, options.decide)
            print(f"Bot: {turn.result().text}\n")
        chat.close()
        print(cost(chat.usage()))


def review(turn, decision):
    """The turn holds no worker while it waits, so this could as well happen days later."""
    for approval in turn.approvals():
        print(f"  Waiting for approval: {approval.tool} {approval.arguments}")
        if decision == "approve" or (not decision and input("  Approve? [y/N] ").lower() == "y"):
            turn.approve(approval)
        else:
            turn.reject(approval, note="Ask for a photo of the fault first.")


def script(request):
    """What the simulated model says."""
    if not request.tool_results:
        if "money back" in request.user_text:
            return ToolCall("refund", {"order": "A-1001", "usd": 240, "reason": "broken zip"})
        return ToolCall("find_order", {"order": "A-1001"})
    result = request.tool_results[0]
    if result.name == "find_order":
        return "I have it: a two-person tent, delivered 12 days ago. How can I help?"
    if result.is_error:
        return "I cannot refund it yet. Could you send a photo of the zip?"
    return f"I am sorry about the zip. {result.text}"


if __name__ == "__main__":
    main()
