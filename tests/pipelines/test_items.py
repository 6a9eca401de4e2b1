"""A map's items, as they finish."""

import asyncio
import threading
from collections import defaultdict

import pytest
from pydantic import BaseModel

from support.pipelines import WAIT, failure_of, pipeline
from warmfront import AsyncClient, InvalidRequest, Step, WaitTimeout


class Square(BaseModel):
    value: int


def test_items_come_as_they_end_and_go_on_from_a_cursor(client):
    gates = defaultdict(threading.Event, {n: threading.Event() for n in range(3)})

    def square(item) -> Square:
        gates[item].wait(WAIT)
        return Square(value=item**2)

    hold = Step("hold", function=lambda: 1, needs=["square"], approval=True)
    job = client.submit(
        pipeline(Step("square", function=square, map_over="n"), hold), {"n": [0, 1, 2]}
    )
    with pytest.raises(WaitTimeout):
        next(job.items(timeout=0.05))
    items, seen = job.items(timeout=WAIT), []
    for number in (2, 0, 1):
        gates[number].set()
        seen.append(next(items))

    assert [(item.index, item.data.value) for item in seen] == [(2, 4), (0, 0), (1, 1)]
    assert list(items) == []  # Though the job goes on.
    later = client.job(job.id).items("square", after=seen[0].cursor, timeout=WAIT)
    assert [(item.index, item.data) for item in later] == [(0, {"value": 0}), (1, {"value": 1})]


def test_after_a_resume_each_item_comes_once_with_its_last_outcome(client):
    divisors = {1: 0}
    step = Step(
        "divide",
        function=lambda item: 6 // divisors.get(item, item),
        map_over="n",
        concurrency=1,
        when={"item": [1, 2]},
    )
    job = client.submit(pipeline(step), {"n": [1, 2, 3]})
    failure_of(job)
    before = list(job.items())
    assert [(i.index, i.status) for i in before] == [
        (2, "skipped"),
        (0, "failed"),
        (1, "succeeded"),
    ]

    divisors.clear()
    job.resume()
    assert [item.data for item in job.items(after=before[-1].cursor, timeout=WAIT)] == [6]
    assert [(item.index, item.data) for item in job.items()] == [(2, None), (1, 3), (0, 6)]


def test_items_can_be_awaited(sim):
    async def main():
        async with AsyncClient() as client:
            step = Step("same", function=lambda item: item, map_over="n")
            job = await client.submit(pipeline(step), {"n": list(range(400))})
            return [item.data async for item in job.items(timeout=WAIT)]

    assert sorted(asyncio.run(main())) == list(range(400))


@pytest.mark.parametrize(("name", "said"), [(None, "2 maps. Name one: a, b"), ("c", "no map 'c'")])
def test_the_map_must_be_clear(client, name, said):
    maps = [Step(name, function=lambda item: 1, map_over="n") for name in "ab"]
    with pytest.raises(InvalidRequest, match=said):
        client.submit(pipeline(*maps), {"n": []}).items(name)
