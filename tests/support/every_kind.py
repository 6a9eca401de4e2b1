"""Jobs and sessions that leave every kind of key, with a secret in all of their text."""

from support.pictures import image_bytes
from support.scripts import agent
from warmfront import Attachment, Debate, Pipeline, Step, Tool
from warmfront.simulator import ToolCall

SECRET = "zebra-7741"
PICTURE = image_bytes() + SECRET.encode()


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
    ]
    chat, options = client.session(boss), {"tenant": "acme", "labels": {"team": "red"}}
    jobs = [
        client.run(boss, SECRET, **options),
        client.submit(Pipeline(name="all", steps=steps), {"items": [SECRET] * 3}, **options),
    ]
    for job in [chat.send(SECRET, **options), chat.send(SECRET), *jobs]:
        job.result(60)
    return chat, jobs
