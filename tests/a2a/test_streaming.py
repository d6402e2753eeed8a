import pytest
import trio

from support.a2a import RpcFailure, outline, reply, state, status_text

OPENING = ["task submitted", "working"]


async def test_chunks_close_with_one_update_that_holds_them_all(client):
    events = await client.stream("chunks 3")
    assert outline(events) == [*OPENING, "=0 ", "+1 ", "+2 ", "=0 1 2 .", "completed"]
    finals = [event.get("final") for event in events if event["kind"] == "status-update"]
    assert finals == ([False, True] if client.version == "0.3" else [None, None])


async def test_a_reply_of_one_chunk_is_one_update(client):
    assert outline(await client.stream("hi")) == [*OPENING, "=hi.", "completed"]


async def test_text_closes_before_a_pause_and_the_question_is_in_the_status(client):
    async with client.streaming("say-and-ask So?") as stream:
        events = await stream.rest()
    assert outline(events) == [*OPENING, "=one ", "+two ", "=one two .", "input-required"]
    assert status_text(events[-1]) == "So?" and events[-1].get("final", True)
    async with client.open("subscribe", id=events[0]["id"], last_event_id=stream.last_id) as again:
        assert await again.rest() == []
    events = await client.stream("three", taskId=events[0]["id"])
    assert outline(events) == [*OPENING, "+three", "=one two three.", "completed"]


@pytest.mark.parametrize("finished", [False, True])
async def test_last_event_id_resumes_with_no_gap_or_repeat(client, tmp_path, finished):
    gate = tmp_path / "gate"
    async with client.streaming(f"until {gate}") as events:
        task, _ = await events.take(2)
    if finished:
        gate.touch()
        await client.runtime.wait(task["id"])
    async with client.open("subscribe", id=task["id"], last_event_id=events.last_id) as events:
        gate.touch()
        assert outline(await events.rest()) == ["=before ", "+after", "=before after.", "completed"]
    async with client.open("subscribe", id=task["id"], last_event_id=events.last_id) as events:
        assert await events.rest() == []


@pytest.mark.parametrize("event_id", ["0.1-2", "rubbish", "1.1-999", "1.1-" + "9" * 5000])
async def test_an_id_that_is_gone_gets_a_fresh_snapshot(client, event_id):
    task = await client.send("hi")
    async with client.open("subscribe", id=task["id"], last_event_id=event_id) as events:
        snapshot, last = await events.rest()
    assert (reply(snapshot), state(last), last.get("final", True)) == ("hi", "completed", True)


async def test_an_ended_task_cannot_be_subscribed_to_in_1_0(v1):
    with pytest.raises(RpcFailure) as caught:
        async with v1.open("subscribe", id=(await v1.send("hi"))["id"]):
            pass
    assert caught.value.code == -32004


async def test_a_1_0_subscription_to_a_paused_task_waits_for_its_answer(v1):
    task = await v1.send("ask So?")
    async with v1.open("subscribe", id=task["id"]) as events:
        await v1.send("yes", taskId=task["id"])
        expected = ["task input-required", "submitted", "working", "=yes.", "completed"]
        assert outline(await events.rest()) == expected


async def test_a_quiet_stream_gets_comments(site):
    async with (
        site({"keepalive_interval": 0.02}) as client,
        client.streaming("sleep 0.3") as events,
    ):
        assert outline(await events.rest())[-1] == "completed"
    assert events.comments


async def test_a_cancel_ends_the_stream_with_what_was_said(client):
    async with client.streaming("hang") as events:
        task, *_ = await events.take(3)
        await client.call("cancel", id=task["id"])
        assert outline(await events.rest()) == ["=hanging.", "canceled"]


async def test_a_follower_that_disconnects_is_forgotten(v1):
    async with v1.streaming("hang") as events:
        task, *_ = await events.take(3)

    def waiting():
        families = v1.runtime.system.statistics().children
        return sum(actor.deferred for family in families for actor in family.children)

    with trio.fail_after(10):
        while waiting():
            await trio.sleep(0.01)
    assert state(await v1.call("get", id=task["id"])) == "working"
