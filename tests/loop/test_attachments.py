import pytest

from support.pictures import picture
from support.scripts import SONNET, agent, prose, replies
from warmfront import Attachment, Budget, BudgetExceeded, JobFailed, ProviderError, Tool
from warmfront.simulator import Fault, ToolCall, tokens

PICTURE = picture()
BOTH = pytest.mark.parametrize("model", [SONNET, "gemini-4-neon"])


def refusing_pictures(script):
    return lambda request: Fault.bad_attachment() if has_media(request) else script(request)


def has_media(request):
    return "'image/" in str(request.body)


def compressed_pdf(size, filler=b"x"):
    return Attachment(b"%PDF-1.7 /ObjStm " + filler * size, "application/pdf")


@BOTH
def test_a_refused_attachment_fails_its_own_message_and_no_later_one(client, sim, model):
    sim.script = refusing_pictures(replies("Hello."))
    chat = client.session(agent(model=model))
    with pytest.raises(ProviderError, match="image"):
        chat.send("Look.", attachments=[PICTURE]).result()
    assert chat.send("Never mind.").result().text == "Hello."
    assert "have been removed" in sim.calls[-1].request.text


@BOTH
def test_a_tools_refused_attachment_gives_way_to_a_note(client, sim, model):
    sim.script = refusing_pictures(replies(ToolCall("camera", {})))
    camera = Tool("camera", function=lambda: ["The garden", PICTURE])
    assert client.run(agent(model=model, tools=[camera]), "Look.").result().text == "done"
    seen = sim.calls[-1].request.tool_results[0].text
    assert "The provider refused this attachment" in seen and "The garden" in seen


def test_a_request_is_never_sent_without_its_attachments(client, sim):
    chat = client.session(agent())
    too_large = [compressed_pdf(13_000_000, filler) for filler in (b"a", b"b")]
    with pytest.raises(JobFailed, match="too long"):
        chat.send("Compare them.", attachments=too_large).result()
    assert not sim.calls
    chat.send("Forget it.").result()
    assert "have been removed" in sim.calls[-1].request.text


def test_a_guess_at_a_pdfs_size_does_not_remove_it(client, sim):
    reader = agent(model="claude-haiku-4-5")
    client.run(reader, "Sum it up.", attachments=[compressed_pdf(4_000_000)]).result()
    assert "[document]" in sim.calls[-1].request.text


def test_a_pdf_that_hides_its_pages_cannot_pass_a_cap(client, sim, monkeypatch):
    monkeypatch.setattr(tokens, "PDF_TOKENS", 200_000)
    reader, attachments = agent(budget=Budget(usd_per_run=0.35)), [compressed_pdf(240_000)]
    with pytest.raises(BudgetExceeded):
        client.run(reader, "Sum it up.", attachments=attachments).result()
    assert sim.usd == 0


def test_oversized_pictures_from_a_tool_leave_the_request_whole(client, sim):
    camera = Tool("camera", function=lambda n: picture(size=(1_200, 1_000), seed=n, noisy=True))
    sim.script = replies([ToolCall("camera", {"n": n}) for n in range(6)])
    task = f"{prose(1000, 'before')} Never on a Friday. {prose(1000, 'after')}"
    client.run(agent(instructions=prose(20_000), tools=[camera]), task).result()
    assert task in sim.calls[-1].request.text
    assert has_media(sim.calls[-1].request)
