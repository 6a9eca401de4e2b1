"""A dozen agents answer one question: a plan, a map, analysts, sub-agents, a debate and a memo."""

import json
import re
from pathlib import Path

from provider import arguments, cost, open_client

import warmfront
from warmfront.simulator import ToolCall

QUESTION = "Should we replace our delivery vans with electric ones?"


def main():
    parser = arguments(__doc__)
    parser.add_argument("question", nargs="?", default=QUESTION)
    options = parser.parse_args()

    desk = warmfront.load(Path(__file__).parent / "desk" / "desk.yaml")
    with open_client(options.live, script) as client:
        job = client.submit(desk, {"question": options.question})
        for event in job.events():
            if event.type == "step.succeeded":
                print(f"Done: {event.step}", flush=True)
        result = job.result()

    print(f"\nDecision: {result.outputs['debate'].data.decision}\n\n{result.text}\n")
    print(cost(result.usage))


# The rest is what the simulated model says.

TOPICS = {"market": "demand", "finance": "cost", "operations": "depot", "legal": "rules"}
LINES = {
    "planner": json.dumps({"questions": ["What of the fleet?", "What of the range?"]}),
    "advocate": "The vans pay back in about three years, and the centre closes to diesel in two.",
    "sceptic": "The depot can charge only 24 vans, and the longest route is beyond winter range.",
    "judge": json.dumps({"decision": "go ahead in part", "reason": "The depot can charge 24."}),
    "editor": "Replace 24 of the 40 vans, beginning with the routes that enter the city centre. "
    "Keep diesel for the longest routes, and order the depot's upgrade now.",
}


def script(request):
    seat = re.findall(r"You are the (\w+)", request.text)[-1]
    if seat in LINES:
        return LINES[seat]
    if request.tool_results:
        return "\n".join(result.text for result in request.tool_results)
    if seat == "auditor":
        claims = ["What of the cost?", "What of the depot?"]
        return ToolCall("delegate", {"tasks": [{"agent": "checker", "task": c} for c in claims]})
    topic = TOPICS.get(seat) or re.findall(r"What of the (\w+)", request.user_text)[-1]
    return ToolCall("search_archive", {"words": topic})


if __name__ == "__main__":
    main()
