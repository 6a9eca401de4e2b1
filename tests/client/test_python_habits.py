"""What Python programs ordinarily do with functions, errors, processes and Ctrl-C."""

import copy
import functools
import subprocess
import sys
import textwrap

import pytest

from support.scripts import agent
from warmfront import Budget, BudgetExceeded, InvalidRequest, Tenant, tool


def find(database: str, order: int, **more: str) -> str:
    """Find an order."""
    return f"{database}:{order}"


class Shop:
    def find(self, order: int) -> str:
        return f"method:{order}"

    def __call__(self, order: int) -> str:
        return f"object:{order}"


@pytest.mark.parametrize(
    ("function", "answer"),
    [
        (Shop().find, "method:7"),
        (Shop(), "object:7"),
        (functools.partial(find, "ours"), "ours:7"),
        (functools.partial(find, database="ours"), "ours:7"),
    ],
)
def test_any_callable_makes_a_tool(function, answer):
    made = tool(function)
    assert list(made.input_schema["properties"]) == ["order"]
    assert made.function(order="7") == made(order=7) == answer


def test_the_model_cannot_set_what_a_partial_has_bound():
    made = tool(functools.update_wrapper(functools.partial(find, database="ours"), find))
    assert made.function(order=7, database="theirs") == made(order=7) == "ours:7"


def test_what_cannot_be_a_tool_is_refused():
    async def stream():
        yield "a"

    for function, cause in ((Shop.find, "once it has an object"), (stream, "cannot yield")):
        with pytest.raises(InvalidRequest, match=cause):
            tool(function)


def test_objects_stand_for_their_names_and_an_empty_name_for_nobody(client, sim):
    acme, clerk = Tenant("acme"), agent(tools=[find])
    chat = client.session(clerk, tenant=acme, allowed_tools=clerk.tools)
    chat.send("Hello").result()
    assert client.usage(tenant=acme).usd == client.usage(agent=clerk).usd == pytest.approx(sim.usd)
    assert len(client.jobs(tenant=acme)) == 1
    for read in (client.usage, client.jobs):
        with pytest.raises(InvalidRequest, match="printable characters"):
            read(tenant="")


def test_a_failure_can_be_copied(client, sim):
    job = client.run(agent(budget=Budget(usd_per_run=0)), "Go.")
    with pytest.raises(BudgetExceeded) as raised:
        job.result()
    twin = copy.deepcopy(raised.value)
    assert (type(twin), twin.failure, twin.result) == (
        BudgetExceeded,
        raised.value.failure,
        raised.value.result,
    )
    with pytest.raises(InvalidRequest, match="is a Budget"):
        job.resume(budget={"usd_per_run": 1})


def test_a_client_outlives_ctrl_c_and_a_forked_child_opens_its_own(sim):
    script = """
        import multiprocessing, signal, threading
        from warmfront import Agent, Client, InvalidRequest

        def child():
            try:
                client.run(greeter, "Hello")
            except InvalidRequest as error:
                print(error)
            with Client() as own:
                print(own.run(greeter, "Hello").result(60).text, flush=True)

        greeter, client = Agent(name="a", model="claude-sonnet-5-6"), Client()
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.03)
            client.run(greeter, "Hello")
            threading.Event().wait()
        except KeyboardInterrupt:
            print(client.run(greeter, "Hello").result(60).text, flush=True)
        process = multiprocessing.get_context("fork").Process(target=child)
        process.start()
        process.join()
    """
    sim.script = lambda request: "Hi."
    ran = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(script)], capture_output=True, text=True, timeout=100
    )
    refusal = "A forked process needs an embedded client of its own."
    assert ran.stdout.splitlines() == ["Hi.", refusal, "Hi."], ran.stderr


def test_a_forked_child_submits_through_the_cluster_client_that_it_inherits(cluster):
    script = """
        import multiprocessing
        from warmfront import Agent, Client

        greeter, client = Agent(name="a", model="claude-sonnet-5-6"), Client()
        client.run(greeter, "From the parent")
        child = multiprocessing.get_context("fork").Process(target=client.run, args=[greeter, "Hi"])
        child.start()
        child.join()
        raise SystemExit(child.exitcode)
    """
    command = [sys.executable, "-c", textwrap.dedent(script)]
    subprocess.run(command, env=cluster.environment, check=True, timeout=100)
    assert cluster.redis.llen("wf:celery:warmfront") == 2
