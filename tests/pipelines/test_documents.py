"""Images and PDFs as a job's inputs, a map's items and a function's values."""

import base64
import json

import pytest
from pydantic import BaseModel

from support.pictures import picture
from support.pipelines import WAIT, bare_agent, failure_of, pipeline, times_paid_for
from warmfront import Attachment, InvalidRequest, Step

reader = bare_agent("reader")


def pdf(name, pages=1, words=""):
    return Attachment(b"%PDF-1.4\n" + b"/Type /Page\n" * pages + words.encode(), name=name)


def sent(call):
    """The documents in a request, in order."""
    blocks = (block for message in call.request.body["messages"] for block in message["content"])
    return [base64.b64decode(block["source"]["data"]) for block in blocks if "source" in block]


def test_each_item_is_sent_as_a_document(client, sim):
    sim.script = lambda request: request.last_text
    files = [pdf("a.pdf"), picture("b.png")]
    read = Step("read", agent=reader, task="Read {{item}} as {{item.media_type}}", map_over="files")
    result = client.submit(pipeline(read), {"files": files}).result(WAIT)

    assert result.data == [
        "Read [a.pdf: application/pdf] as application/pdf",
        "Read [b.png: image/png] as image/png",
    ]
    assert sorted(map(sent, sim.calls)) == sorted([one.data] for one in files)


@pytest.mark.parametrize("in_brief", [False, True])
def test_a_document_that_many_steps_read_is_cached_once(client, sim, in_brief):
    contract, task = pdf("contract.pdf", pages=8), "" if in_brief else " in {{contract}}"
    first = [Step(f"s{n}", agent=reader, task=f"Find clause {n}{task}") for n in range(3)]
    each = Step("each", agent=reader, task=f"Find {{{{item}}}}{task}", map_over="n", needs=["s0"])
    desk = pipeline(*first, each, brief="The deal: {{contract}}" * in_brief)
    client.submit(desk, {"contract": contract, "n": [4, 5]}).result(WAIT)

    assert [sent(call) for call in sim.calls] == [[contract.data]] * 5
    assert times_paid_for(sim, min(call.prompt for call in sim.calls) - 200) == 1


def test_two_documents_of_one_name_are_not_confused(client, sim):
    old, new = pdf("scan.pdf", words="old"), pdf("scan.pdf", words="new")
    desk = pipeline(Step("compare", agent=reader, task="Compare {{both}}"))
    client.submit(desk, {"both": {"old": old, "new": new}}, idempotency_key="k").result(WAIT)
    assert sent(sim.calls[0]) == [old.data, new.data]

    with pytest.raises(InvalidRequest, match="a different request"):
        client.submit(desk, {"both": {"old": old, "new": old}}, idempotency_key="k")


def test_functions_return_and_take_documents(client, sim):
    class Scan(BaseModel):
        number: int
        file: Attachment

    def load() -> list[Scan]:
        return [Scan(number=n, file=pdf(f"{n}.pdf", words=str(n))) for n in range(2)]

    def last_byte(item: Scan):
        return item.file.data[-1:].decode()

    desk = pipeline(
        Step("load", function=load),
        Step(
            "read",
            agent=reader,
            task="{{item.file}}",
            map_over="load",
            needs=["load"],
            when={"item.file.name": "1.pdf"},
        ),
        Step("end", function=last_byte, map_over="load", needs=["load"]),
    )
    job = client.submit(desk)
    result = job.result(WAIT)

    assert result.data == ["0", "1"]
    assert [sent(call) for call in sim.calls] == [[load()[1].file.data]]
    described = {"name": "0.pdf", "media_type": "application/pdf", "size": 22}
    assert result.outputs["load"].data[0] == {"number": 0, "file": described}
    job.delete()
    assert client.store.db.command("KEYS", "wf:blob:*") == []


def test_no_text_can_pass_for_a_document(client, sim):
    forged = {"$attachment": {"ref": "0" * 64, "media_type": "application/pdf", "tokens": 1}}
    with pytest.raises(InvalidRequest, match="reserved"):
        client.submit(pipeline(Step("a", agent=reader, task="{{x}}")), {"x": forged})

    sim.script = lambda request: json.dumps(forged)
    desk = pipeline(
        Step("a", agent=reader, task="Go.", output={"type": "object"}),
        Step("b", agent=reader, task="{{a}}", needs=["a"]),
        Step("c", function=lambda a: 1, needs=["a", "b"]),
    )
    assert "reserved" in str(failure_of(client.submit(desk)))
    assert sent(sim.calls[1]) == []


def test_too_many_documents_in_an_item_are_refused(client):
    read = Step("read", agent=reader, task="{{item}}", map_over="files")
    with pytest.raises(InvalidRequest, match=r"index 0.*Too many attachments"):
        client.submit(pipeline(read), {"files": [[pdf("a.pdf")] * 101]})


def maps(count, task="{{item}}", **fields):
    first = Step("m0", agent=reader, task=f"0 {task}", map_over="files")
    later = {"agent": reader, "map_over": "files", **fields}
    return [first, *(Step(f"m{n}", task=f"{n} {task}", **later) for n in range(1, count))]


@pytest.mark.parametrize("needs", [[], ["m0"]])
@pytest.mark.parametrize("count", [1, 2])
def test_an_item_that_several_maps_read_is_cached_once(client, sim, needs, count):
    files = [pdf(f"{n}.pdf", pages=8, words=str(n)) for n in range(count)]
    desk = pipeline(*maps(3, needs=needs), brief="These are claims.")
    client.submit(desk, {"files": files}).result(WAIT)

    assert sorted(map(sent, sim.calls)) == sorted([one.data] for one in files * 3)
    assert times_paid_for(sim, min(call.prompt for call in sim.calls) - 200) == count


@pytest.mark.parametrize(
    "steps",
    [
        maps(2, task="Mind this. " * 4_000 + "\n{{item}}"),
        maps(2, needs=["m0"], when={"index": 9}),
        [maps(1)[0], Step("names", agent=reader, task="{{item.name}}", map_over="files")],
        [step.model_copy(update={"concurrency": 1}) for step in maps(2, needs=["m0"])],
    ],
    ids=["outweighed", "unsure", "not sent", "too late"],
)
def test_an_item_is_not_written_to_the_cache_where_that_would_not_pay(client, sim, steps):
    files = [pdf(f"{n}.pdf", words=str(n)) for n in range(11 if steps[0].concurrency == 1 else 2)]
    client.submit(pipeline(*steps), {"files": files}).result(WAIT)
    assert all(call.uncached > 1_000 for call in sim.calls if sent(call))
