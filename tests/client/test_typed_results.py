import pytest
from pydantic import BaseModel, field_validator

from support.pipelines import WAIT, bare_agent, echo, failure_of, pipeline, tasks_sent
from warmfront import Step


class Call(BaseModel):
    action: str
    size: int

    @field_validator("size")
    @classmethod
    def _in_lots(cls, size):
        if size % 10:
            raise ValueError("sizes come in tens")
        return size


trader = bare_agent("trader", output=Call)
BUY = '{"action": "buy", "size": 20}'


def test_the_model_is_told_what_is_wrong_and_tries_again(client, sim):
    sim.queue("Buy twenty.", '{"action": "buy", "size": 21}', f"Here:\n```json\n{BUY}\n```")
    job = client.run(trader, "Decide.")

    assert job.result(WAIT).data == Call(action="buy", size=20)
    assert "sizes come in tens" in tasks_sent(sim)[2]
    assert client.job(job.id).result().data == {"action": "buy", "size": 20}
    assert client.job(job.id, trader).result().data == Call(action="buy", size=20)


@pytest.mark.parametrize("retries", [0, 2])
def test_the_retries_are_bounded(client, sim, retries):
    schema = {"type": "object", "required": ["label"]}
    sim.script = lambda request: "{}"
    job = client.run(bare_agent(output=schema, output_retries=retries), "Label it.")
    error = failure_of(job)

    assert (error.failure.kind, len(sim.calls)) == ("invalid_output", retries + 1)
    assert "'label' is a required property" in str(error)
    assert (error.result.text, error.result.data) == ("{}", None)

    failure_of(job.resume())
    assert len(sim.calls) == 2 * (retries + 1)

    sim.script = lambda request: '{"label": "memo"}'
    assert job.resume().result(WAIT).data == {"label": "memo"}


def test_a_steps_retry_asks_again_and_a_maps_items_are_typed(client, sim):
    sim.queue("Buy twenty.")
    sim.script = lambda request: BUY
    strict = trader.replace(output_retries=0)
    each = Step("each", agent=strict, task="{{item}}", map_over="tickers", retries=1)
    result = client.submit(pipeline(each), {"tickers": ["A", "B"]}).result(WAIT)

    assert (result.data, len(sim.calls)) == ([Call(action="buy", size=20)] * 2, 3)


def test_later_templates_use_its_fields(client, sim):
    sim.queue(BUY)
    sim.script = echo
    desk = pipeline(
        Step("call", agent=bare_agent(), output=Call, task="Decide."),
        Step("order", agent=bare_agent(), task="{{call.action}} {{call.size}}", needs=["call"]),
    )
    result = client.submit(desk).result(WAIT)

    assert (result.outputs["call"].data.size, result.text) == (20, "buy 20")
