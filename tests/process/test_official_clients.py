"""The real process, between the official clients and a strict model server."""

import pytest

from support.model_server import Failure, ModelServer, Reply
from support.official_client import VERSIONS, OfficialClient, PeerError
from support.process import PUPPET

QUICK_RETRIES = "[providers.deepseek]\nretry_delay = 0.01\n"


@pytest.fixture(scope="module", params=VERSIONS)
def client(request):
    with OfficialClient(request.param) as client:
        yield client


@pytest.fixture
def model():
    with ModelServer() as model:
        yield model
        assert model.refusals == []


def test_a_conversation_with_a_model_outlives_a_kill(client, serve, model):
    server = serve(model=model, env={"TERCET_TOKEN": "token-a"})
    client.connect(server.url, "token-a")
    assert client.card()["bearer"] and client.extended_card()["name"] == "Tercet"
    first = client.send("My name is Ada.")
    assert (first["state"], first["text"]) == ("completed", "You said: My name is Ada.")
    server.kill()
    client.connect(serve(model=model, env={"TERCET_TOKEN": "token-a"}).url, "token-a")
    assert client.get(first["id"]) == first
    assert client.send("And?", context_id=first["context_id"])["text"].endswith("Ada. | And?")


def test_a_retried_stream_never_doubles_its_text(client, serve, model):
    model.script(Failure(503), Reply(["Wro", "ng"], reset_after=1, pace=0.05), Reply(["Ri", "ght"]))
    client.connect(serve(model=model, config=QUICK_RETRIES).url)
    events = client.stream("Hello")
    text = ""
    for event in events[:-2]:
        if event["kind"] == "artifact":
            text = text * event["append"] + event["text"]
    closing, last = events[-2:]
    assert text == closing["text"] == client.get(events[0]["id"])["text"] == "Right"
    assert (closing["append"], closing["last_chunk"], last["state"]) == (False, True, "completed")


def test_a_cancel_hangs_up_on_the_model(client, serve, model):
    model.script(stalled := Reply(["So", "far"], stall_after=1))
    client.connect(serve(model=model).url)
    task = client.send("Hello", blocking=False)
    assert stalled.paused.wait(30)
    assert client.cancel(task["id"])["state"] == "canceled"
    assert stalled.hung_up.wait(30)
    assert client.send("Next", context_id=task["context_id"])["state"] == "completed"


def test_pauses_parts_subscriptions_and_errors(client, serve):
    client.connect(serve("--agent", PUPPET).url)
    task = client.send("ask Where?")
    assert (task["state"], task["status_text"]) == ("input-required", "Where?")
    task = client.send("artifacts", task_id=task["id"])
    assert [artifact["name"] for artifact in task["artifacts"]] == ["reply", "a.bin", "facts"]
    assert task["artifacts"][1]["parts"][0]["raw"] == "AP8="
    assert client.send("respond hi")["kind"] == "message"
    assert client.send("reject no")["state"] == "rejected"
    events = client.subscribe(client.send("drip 100", blocking=False)["id"])
    assert (events[0]["kind"], events[-1]["state"]) == ("task", "completed")
    with pytest.raises(PeerError) as caught:
        client.cancel(task["id"])
    assert caught.value.code == -32002
    for call in client.get, client.subscribe:
        with pytest.raises(PeerError) as caught:
            call("nope")
        assert caught.value.code == -32001
    if client.version == "1.0":
        assert len(client.list(context_id=task["context_id"])["tasks"]) == 1
