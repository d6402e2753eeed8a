"""A send that is repeated with its `Idempotency-Key` runs once."""

import pytest
import trio

from support.a2a import RpcFailure, outline, reply, state


def keyed(client, key, token=None):
    client = client.holding(token)
    client.headers["Idempotency-Key"] = key
    return client


async def test_concurrent_repeats_share_one_run(site, version):
    runs, release, ids = [], trio.Event(), []

    async def agent(turn):
        runs.append(turn.task_id)
        await release.wait()
        await turn.say("once")

    async def block():
        task = await client.send("hi")
        ids.append(task["id"])
        assert reply(task) == "once"

    async with site(version=version, options={"agent": agent}) as plain:
        client = keyed(plain, "k")
        async with trio.open_nursery() as nursery:
            for _ in range(5):
                nursery.start_soon(block)
            ids.append((await client.send("hi", blocking=False))["id"])
            async with client.streaming("hi") as events:
                ids.append((await events.next())["id"])
                release.set()
                assert outline(await events.rest())[-2:] == ["=once.", "completed"]
        late = await client.stream("hi")
        assert (outline(late), reply(late[0])) == (["task completed", "completed"], "once")
        assert ids == runs * 7 and late[0]["id"] == runs[0]
        assert (await keyed(plain, "other").send("hi"))["id"] != runs[0]


async def test_a_repeated_answer_does_not_answer_the_next_question(client):
    task = await keyed(client, "first").send("ask One?")
    answerer = keyed(client, "second")
    asked_again = await answerer.send("ask Two?", taskId=task["id"])
    assert await answerer.send("ask Two?", taskId=task["id"]) == asked_again
    assert await keyed(client, "first").send("ask One?") == asked_again
    done = await keyed(client, "third").send("Done", taskId=task["id"])
    assert await keyed(client, "third").send("Done", taskId=task["id"]) == done
    assert (state(done), len(done["history"])) == ("completed", 5)


async def test_a_key_is_refused_for_another_message_or_if_too_long(client):
    first = keyed(client, "k")
    await first.send("hi", contextId="c")
    for sender, text, context in (
        (first, "bye", "c"),
        (first, "hi", "d"),
        (keyed(client, "k" * 1025), "hi", "c"),
    ):
        with pytest.raises(RpcFailure, match="Idempotency-Key") as caught:
            await sender.send(text, contextId=context)
        assert caught.value.code == -32602
    assert (await client.call("list"))["totalSize"] == 1


async def test_callers_do_not_share_keys(site):
    async with site({"tokens": {"ada": "token-ada", "bob": "token-bob"}}) as client:
        for name in "ada", "bob":
            assert reply(await keyed(client, "k", f"token-{name}").send("who")) == f"{name} {{}}"


async def test_a_key_outlives_a_restart_and_holds_across_bindings(site, tmp_path):
    parts = [{"text": "count"}, {"data": {"a": [1, 2.5, None]}}, {"raw": "AP8=", "filename": "f"}]
    async with site(state_dir=tmp_path) as client:
        first = await keyed(client, "k").send("", parts=parts, contextId="c")
    async with site(state_dir=tmp_path) as client:
        body = {"message": client.message("", parts=parts, contextId="c")}
        again = await client.http.post("/message:send", json=body, headers={"Idempotency-Key": "k"})
        assert {"kind": "task", **again.json()["task"]} == first
        assert reply(await client.send("count", contextId="c")) == "2"
