"""Jobs and sessions that leave every kind of key, with a secret in all of their text."""

from support.pictures import image_bytes
from support.scripts import agent
from warmfront import Attachment, Debate, Loop, Pipeline, Step, Tool
from warmfront.simulator import ToolCall

SECRET = "zebra-7741"
PICTURE = image_bytes() + SECRET.encode()


def count(each: list) -> dict:
    return {"n": len(each), "note": SECRET}


def redo() -> dict:
    return {"ok": True}


def work_of_every_kind(client, sim):
    look = Tool("look", function=lambda: [SECRET, Attachment(data=PICTURE, media_type="image/png")])
    helper = agent(name="helper", instructions=SECRET, tools=[look])
    boss = agent(name="boss", delegates=[helper])

    def script(request):
        if request.tool_results:
            return SECRET
        if "delegate" in request.tools:
            tasks = [{"agent": "helper", "task": SECRET}]
            return ToolCall("delegate", {"tasks": tasks, "context": SECRET})
        return ToolCall("look")

    sim.script = script
    steps = [
        Step("each", agent=helper, task="{{item}}", map_over="items"),
        Debate("talk", agents=[helper, boss], rounds=1, task="{{each}}", needs=["each"]),
        Step("count", function=count, needs=["each"], approval=True),
        Step("never", agent=helper, task="{{count}}", needs=["count"], when={"count.n": 0}),
        Loop("again", steps=[Step("redo", function=redo)], until={"redo.ok": True}, max_rounds=2),
    ]
    chat, options = client.session(boss), {"tenant": "acme", "labels": {"team": "red"}}
    options["deps"] = {"user": SECRET}
    jobs = [
        client.run(boss, SECRET, **options),
        client.submit(Pipeline(name="all", steps=steps), {"items": [SECRET] * 3}, **options),
    ]
    assert jobs[1].wait(60) == "waiting"
    jobs[1].approve(note=SECRET)
    for job in [chat.send(SECRET, **options), chat.send(SECRET), *jobs]:
        job.result(60)
    return chat, jobs
