"""The same promises, against Tercet and the official SDKs, in every version and binding."""

from contextlib import AsyncExitStack
from functools import partial
from types import SimpleNamespace

import pytest
import trio

from support.a2a import open_site
from support.a2a_servers import open_relay
from tercet.actors import ArtifactUpdate, DataPart, FilePart, Message, Task, TaskState
from tercet.runtime import Settings
from tercet.transports.a2a import A2aRefused, Unauthorized, open_client

SERVERS = [
    *("tercet 1.0 JSONRPC", "tercet 1.0 HTTP+JSON", "tercet 0.3 JSONRPC", "tercet 0.2 JSONRPC"),
    *("sdk 1.0 JSONRPC", "sdk 1.0 HTTP+JSON", "sdk 0.3 JSONRPC"),
    *("polled 1.0 HTTP+JSON", "polled 0.3 JSONRPC"),
]


@pytest.fixture(params=SERVERS)
async def server(request, official):
    maker, version, binding = request.param.split()
    async with AsyncExitStack() as stack:
        if maker == "tercet":
            settings = Settings(a2a={"versions": [version]})
            url = (await stack.enter_async_context(open_site(settings))).url
        else:
            url = official(version)
        relay = await stack.enter_async_context(open_relay(url))
        connect = partial(open_client, relay.url + "/polled" * (maker == "polled"), binding=binding)
        yield SimpleNamespace(maker=maker, version=version, relay=relay, connect=connect)


@pytest.fixture
async def agent(server):
    async with server.connect() as agent:
        assert agent.interface.version == server.version
        yield agent


def shown(event):
    """What a terminal would add, which cannot take anything back."""
    if isinstance(event, ArtifactUpdate):
        return event.artifact.text
    return event.text if isinstance(event, Task) else ""


async def text_of(events):
    return "".join([shown(event) async for event in events])


def counted(count):
    return "".join(f"{number} " for number in range(count))


async def test_a_task_reads_the_same_sent_got_and_subscribed_to(agent):
    task = await agent.send("drip 3", context_id="talk")
    assert (task.state, task.text, task.context_id) == ("completed", "0 1 2 ", "talk")
    assert (await agent.get(task.id)).artifacts == task.artifacts
    async with agent.subscribe(task.id) as events:
        assert await text_of(events) == task.text
    refused = await agent.send("reject No.")
    assert (refused.state, refused.status.message.text) == ("rejected", "No.")


async def test_files_and_data_arrive(agent):
    task = await agent.send("artifacts")
    parts = [part for artifact in task.artifacts for part in artifact.parts]
    assert FilePart(b"\x00\xff", None, "x/y", "a.bin") in parts and DataPart({"n": 1}) in parts
    assert task.text == "see attached"


async def test_a_question_is_answered_on_the_same_task(agent):
    asked = await agent.send("ask Which?")
    assert (asked.state, asked.status.message.text) == ("input-required", "Which?")
    async with agent.subscribe(asked.id) as events:
        assert [event.state async for event in events] == ["input-required"]
    done = await agent.send("blue", task_id=asked.id, context_id=asked.context_id)
    assert (done.id, done.state, done.text) == (asked.id, "completed", "blue")


async def test_refusals_carry_their_code(agent):
    with pytest.raises(A2aRefused) as missing:
        await agent.get("no such task?")
    with pytest.raises(A2aRefused) as ended:
        await agent.cancel((await agent.send("hi")).id)
    assert (missing.value.code, ended.value.code) == (-32001, -32002)


async def test_a_started_task_can_be_followed_and_cancelled(agent):
    task = await agent.start("hang")
    async with agent.subscribe(task.id) as events:
        while events.task.text != "hanging":
            await anext(events)
        assert (await agent.cancel(task.id)).state == "canceled"
        assert [event async for event in events][-1].state == "canceled"


async def test_leaving_early_cancels_the_task_only_if_asked_to(agent):
    states = []
    for wanted in (True, False):
        async with agent.stream("hang", cancel_on_exit=wanted) as events:
            while events.task.text != "hanging":
                await anext(events)
        states.append((await agent.get(events.task_id)).state)
    assert states == ["canceled", "working"]


async def test_dropped_connections_repeat_and_lose_no_text(server, agent):
    async with agent.stream("drip 20") as events:
        server.relay.cuts = [b"3 ", b"12 "]
        assert await text_of(events) == events.task.text == counted(20)
    assert (events.task.state, server.relay.cuts) == ("completed", [])
    assert (b"Last-Event-ID" in server.relay.requests) == (server.maker == "tercet")


async def test_a_wait_for_an_event_can_be_cancelled_without_loss(agent):
    seen = []
    async with agent.stream("drip 8") as events:
        for patience in (0.01, 0.01, 0.03, 30):
            with trio.move_on_after(patience):
                async for event in events:
                    seen.append(shown(event))
    assert "".join(seen) == counted(8)


@pytest.mark.parametrize("version", ["1.0", "0.3"])
@pytest.mark.parametrize("path", ["", "/polled"])
async def test_a_message_will_do_for_an_answer(official, version, path):
    async with open_client(official(version) + path) as agent:
        answers = [await agent.send("respond Hi."), await agent.start("respond Hi.")]
    assert [(type(each), each.text) for each in answers] == [(Message, "Hi.")] * 2


@pytest.mark.parametrize("server", SERVERS[:6], indirect=True)
async def test_tasks_are_listed_in_pages(server, agent):
    context = f"listed{id(server)}"
    ids = [(await agent.send("hi", context_id=context)).id for _ in range(3)]
    await agent.send("ask Which?", context_id=context)
    listing = partial(agent.list, context_id=context, state=TaskState.COMPLETED, page_size=2)
    first = await listing(include_artifacts=True)
    second = await listing(page_token=first.next_page_token)
    assert sorted(task.id for task in first.tasks + second.tasks) == sorted(ids)
    assert (first.total, first.tasks[0].text, second.next_page_token) == (3, "hi", None)


@pytest.mark.parametrize("server", SERVERS[:3], indirect=True)
async def test_a_send_whose_answer_is_lost_runs_once_on_tercet(server, agent):
    for send in (agent.send, agent.start):
        server.relay.cuts = [b"HTTP/1.1 200"]
        await send("count", context_id="c")
        assert server.relay.cuts == []
    assert (await agent.send("count", context_id="c")).text == "3"


async def test_the_newest_interface_is_chosen_and_the_token_names_the_caller():
    async with open_site(Settings(server={"tokens": {"ann": "secret-a"}})) as site:
        async with open_client(site.url, token="secret-a") as agent:
            assert (agent.interface.version, agent.card.auth_required) == ("1.0", True)
            assert agent.card.skills[0].id == agent.card.raw["skills"][0]["id"]
            assert (await agent.send("who", metadata={"a": 1})).text == "ann {'a': 1}"
        async with open_client(site.url, token="wrong") as agent:
            with pytest.raises(Unauthorized, match="does not accept the token"):
                await agent.send("hi")
