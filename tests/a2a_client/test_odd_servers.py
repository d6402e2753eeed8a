"""Servers that depart from the protocol, fail, or point somewhere else."""

import pytest
import trio

from support.a2a_servers import chunk, listening, open_scripted, status, task
from tercet.actors import ArtifactUpdate, DataPart
from tercet.transports.a2a import (
    A2aRefused,
    BadAnswer,
    NotAllowed,
    Unauthorized,
    Unreachable,
    open_client,
)

POLLED = {"capabilities": {}}


async def done(request):
    await request.result(task("completed", "fine"))


async def hang_up(request):
    pass


async def send(server, **options):
    async with open_client(server.url, **options) as agent:
        return await agent.send("hi")


async def chunks(server):
    async with open_client(server.url) as agent, agent.stream("hi") as events:
        seen = [(e.artifact.text, e.append) async for e in events if isinstance(e, ArtifactUpdate)]
        return seen, events.task


def speaking(version, url="/"):
    interface = {"url": url, "protocolBinding": "JSONRPC", "protocolVersion": version}
    return {"supportedInterfaces": [interface]}


@pytest.mark.parametrize("path", ["", "/rpc", "/.well-known/agent.json"])
async def test_the_card_is_found_from_any_of_an_agents_urls(path):
    async with open_scripted(done, {"url": "/rpc"}, "/.well-known/agent.json") as server:
        async with open_client(server.url + path) as agent:
            assert (await agent.send("hi")).text == "fine"
        assert server.requests[-1].path == "/rpc"


async def test_the_card_at_the_root_is_not_taken_for_another_agents():
    async with open_scripted(done) as server:
        with pytest.raises(BadAnswer, match=r"no agent card at .*typo"):
            async with open_client(f"{server.url}/agents/typo"):
                pass


async def test_an_agent_with_no_card_can_be_called_if_asked():
    async with open_scripted(done, card_path=None) as server:
        assert (await send(server, need_card=False)).text == "fine"


async def test_an_agent_with_nothing_in_common_says_what_it_has():
    async with open_scripted(done, {"preferredTransport": "GRPC"}) as server:
        with pytest.raises(BadAnswer, match=r"GRPC 0\.3"):
            await send(server)


async def test_the_tenant_of_the_interface_is_sent():
    card = speaking("1.0.1")
    card["supportedInterfaces"][0]["tenant"] = "acme"
    async with open_scripted(done, card) as server:
        await send(server)
    sent = server.requests[-1]
    assert (sent.params["tenant"], sent.headers["a2a-version"]) == ("acme", "1.0")


async def test_a_stream_with_no_task_and_no_append_still_gives_the_whole_reply():
    async def answer(request):
        if request.method == "GetTask":
            return await request.result(task("completed", "ab"))
        await request.events(status("working"), chunk("a"), chunk("b"), status("completed"))

    async with open_scripted(answer, speaking("1.0")) as server:
        result = await send(server)
    assert (result.id, result.context_id, result.state, result.text) == (
        "t",
        "c",
        "completed",
        "ab",
    )


@pytest.mark.parametrize("version", ["0.3", "1.0"])
async def test_a_server_that_replays_old_events_repeats_no_text(version):
    async def answer(request):
        if request.method in ("tasks/get", "GetTask"):
            return await request.result(task("completed", "aab"))
        await request.events(status("working"), chunk("a"), chunk("a", append=True))

    async with open_scripted(answer, speaking(version)) as server:
        seen, _ = await chunks(server)
    assert seen == [("a", False), ("a", True), ("b", True)]


async def test_text_that_changed_while_away_comes_as_a_replacement():
    async def answer(request):
        if request.method == "tasks/get":
            return await request.result(task("completed", "second try"))
        await request.events(task("working"), chunk("first"))

    async with open_scripted(answer) as server:
        seen, result = await chunks(server)
    assert (seen, result.text) == ([("first", False), ("second try", False)], "second try")


async def test_a_card_that_promises_streams_in_vain_leads_to_a_plain_send():
    async def answer(request):
        if request.method == "message/stream":
            return await request.respond({"error": {"code": -32004, "message": "No."}})
        await done(request)

    async with open_scripted(answer) as server:
        assert (await send(server)).text == "fine"


async def test_nulls_old_spellings_and_unknown_parts_are_read():
    parts = [{"type": "text", "text": "old"}, {"kind": "hologram", "depth": 3}]
    odd = {"id": "t", "context_id": "c", "history": None, "artifacts": [{"parts": parts}]}
    odd["status"] = {"state": "cancelled", "timestamp": "yesterday", "message": None}
    async with open_scripted(lambda request: request.result(odd), POLLED) as server:
        result = await send(server)
    assert (result.state, result.context_id, result.text) == ("canceled", "c", "old")
    assert result.artifacts[0].parts[1] == DataPart(parts[1])


@pytest.mark.parametrize(
    "body",
    [
        b"<html>",
        b"\xff",
        b"[" * 100_000,
        {"result": None},
        {"result": {}},
        {"result": task("dreaming")},
        {"result": task("working", id=7)},
        {"result": task("working", status={"state": []})},
        {"result": task("working", artifacts=[3])},
        {"result": status("working") | {"taskId": None}},
    ],
    ids=lambda body: str(body)[:20],
)
async def test_nonsense_is_a_bad_answer(body):
    async with open_scripted(lambda request: request.respond(body)) as server:
        with pytest.raises(BadAnswer):
            await send(server)


@pytest.mark.parametrize("shape", ["body", "event", "chunks"])
async def test_size_is_bounded(shape):
    async def answer(request):
        if shape == "body":
            await request.respond(b"")
        else:
            await request.events(task("working"))
        frame = b'data: {"result":{"append":true,"artifact":{"parts":[{"text":""}]}}}\n\n'
        while True:
            await request.stream.send_all(frame * 100 if shape == "chunks" else b"x" * 9999)

    async with open_scripted(answer) as server:
        with pytest.raises(BadAnswer, match="over 20,000 bytes"):
            await send(server, max_bytes=20_000)


async def test_a_trickle_does_not_outlast_the_timeout():
    async def answer(request):
        await request.respond(b"")
        while True:
            await request.stream.send_all(b" ")
            await trio.sleep(0.05)

    async with open_scripted(answer, POLLED) as server:
        with pytest.raises(Unreachable, match=r"0\.5 s"):
            await send(server, timeout=0.5)


async def test_an_agent_that_stays_away_is_given_up_with_the_tasks_id():
    async def answer(request):
        if request.method == "message/stream":
            await request.events(task("working"))

    async with open_scripted(answer) as server:
        with pytest.raises(Unreachable, match="Task t may still be running"):
            await send(server, timeout=0.5)


@pytest.mark.parametrize("answer", [hang_up, lambda request: request.respond(b"", 504)])
async def test_a_send_that_may_have_arrived_is_not_repeated(answer):
    async with open_scripted(answer) as server:
        with pytest.raises(Unreachable) as failure:
            await send(server)
    assert failure.value.maybe_received and server.calls == ["message/stream"]
    assert server.requests[-1].headers["idempotency-key"]


async def test_a_send_that_found_nothing_listening_is_repeated(nursery):
    with trio.socket.socket() as late:
        await late.bind(("127.0.0.1", 0))

        async def listen_soon():
            await trio.sleep(0.2)
            late.listen()
            async with await trio.SocketListener(late).accept() as stream:
                await stream.receive_some()
                body = b'{"result":{"parts":[{"text":"late"}]}}'
                await stream.send_all(b"HTTP/1.1 200 X\r\nContent-Length: 38\r\n\r\n" + body)
                await trio.sleep_forever()

        async with open_scripted(
            done, {"url": f"http://127.0.0.1:{late.getsockname()[1]}"}
        ) as card:
            nursery.start_soon(listen_soon)
            assert (await send(card)).text == "late"


async def test_a_cancel_before_the_tasks_id_is_known_still_cancels_it():
    scope = trio.CancelScope()

    async def answer(request):
        if request.method == "message/stream":
            scope.cancel()
            await trio.sleep(0.1)
            return await request.events(task("working"))
        await request.result(task("canceled"))

    async with open_scripted(answer) as server, open_client(server.url) as agent:
        with scope:
            async with agent.stream("hi", cancel_on_exit=True):
                pytest.fail("the cancel was swallowed")
    assert scope.cancelled_caught and server.calls == ["message/stream", "tasks/cancel"]


async def test_a_silent_agent_cannot_hold_up_a_cancel_for_ever(monkeypatch):
    monkeypatch.setattr("tercet.transports.a2a.client.following.CANCEL_SECONDS", 0.1)
    scope = trio.CancelScope()

    async def answer(request):
        scope.cancel()
        await trio.sleep_forever()

    async with open_scripted(answer) as server, open_client(server.url, timeout=3600) as agent:
        with scope:
            await agent.stream("hi", cancel_on_exit=True).__aenter__()
    assert scope.cancelled_caught


def pointing(how, url):
    if how == "card":
        return open_scripted(done, {"url": url})
    return open_scripted(lambda request: request.respond(b"", 307, Location=url))


@pytest.mark.parametrize("how", ["card", "redirect"])
async def test_the_token_stays_with_the_origin_that_was_named(how):
    async with (
        open_scripted(lambda request: request.respond(b"", 401)) as other,
        pointing(how, other.url) as named,
    ):
        with pytest.raises(Unauthorized, match="withheld"):
            await send(named, token="secret")
    assert named.requests[0].headers["authorization"] == "Bearer secret"
    assert ["authorization" in request.headers for request in other.requests] == [False]


@pytest.mark.parametrize("how", ["card", "redirect"])
async def test_the_allow_list_covers_where_an_agent_points(how):
    async with open_scripted(done) as other, pointing(how, other.url) as named:
        with pytest.raises(NotAllowed, match=f"{how}.*`allow`"):
            await send(named, allow=[named.url])
        with pytest.raises(NotAllowed):
            await send(other, allow=[])
        assert other.requests == []
        assert (await send(named, allow=[named.url, other.url])).text == "fine"


async def test_redirects_end():
    async with pointing("redirect", "/again") as server:
        with pytest.raises(BadAnswer, match="redirects more than"):
            await send(server)


async def test_errors_hold_no_secret():
    async def answer(request):
        await request.respond({"error": {"code": 5, "message": request.headers["authorization"]}})

    async with open_scripted(answer) as server:
        with pytest.raises(A2aRefused) as quoted:
            await send(server, token="hunter2")
        server.url = server.url.replace("//", "//me:hunter2@")
        with pytest.raises(NotAllowed) as malformed:
            await send(server)
    assert "hunter2" not in f"{quoted.value} {malformed.value}"


async def test_something_that_is_not_http_is_unreachable(monkeypatch):
    monkeypatch.setattr("tercet.transports.a2a.client.calls._RETRY_DELAYS", ())
    async with listening(lambda stream: stream.send_all(b"220 mail ready\r\n\r\n")) as url:
        with pytest.raises(Unreachable, match="broke off"):
            async with open_client(url):
                pass


@pytest.mark.parametrize("dropped", [False, True])
@pytest.mark.parametrize(
    ("first", "polled"),
    [(chunk("b ", append=True), True), (chunk("a "), True), (None, False)],
    ids=["last chunk again", "first chunk again", "no overlap"],
)
async def test_a_stream_that_overlaps_its_snapshot_repeats_nothing(dropped, first, polled):
    async def answer(request):
        if request.method == "SendStreamingMessage":
            await request.events(task("working", "a "))
        elif request.method == "SubscribeToTask":
            rest = chunk("c ", append=True), status("completed")
            await request.events(task("working", "a b "), *filter(None, [first]), *rest)
        else:
            await request.result(task("completed", "a b c "))

    card = {}
    async with open_scripted(answer, card) as server:
        interface = {"url": server.url, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}
        card["supportedInterfaces"] = [interface]
        async with (
            open_client(server.url) as agent,
            agent.stream("go") if dropped else agent.subscribe("t") as events,
        ):
            seen = [event async for event in events]
    added = [event.artifact.text for event in seen if isinstance(event, ArtifactUpdate)]
    assert "".join([seen[0].text, *added]) == events.task.text == "a b c "
    assert "SubscribeToTask" in server.calls
    assert ("GetTask" in server.calls) == polled
