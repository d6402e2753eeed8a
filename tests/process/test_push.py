"""Webhooks and idempotency keys across `kill -9`."""

import pytest

from support.a2a import state
from support.process import PUPPET
from support.webhook import open_receiver, send_with_webhook, until

CONFIG = 'allow = ["127.0.0.1"]\n'


@pytest.mark.parametrize(
    ("version", "ended", "cut_short"),
    [
        ("1.0", ["working", "=hi.", "completed"], ["working", "failed"]),
        ("0.3", ["task working", "task completed"], ["task working", "task failed"]),
    ],
)
async def test_what_is_owed_is_delivered_by_the_next_process(serve, version, ended, cut_short):
    async def refuse(post):
        return 500

    async with open_receiver() as hook:
        hook.answer = refuse
        first = serve("--agent", PUPPET, config=CONFIG)
        async with first.client(version) as client:
            await send_with_webhook(client, "hi", {"url": f"{hook.url}/a", "token": "hush"})
            config = {"url": f"{hook.url}/b", "token": "hush"}
            await send_with_webhook(client, "sleep 600", config, blocking=False)
        await until(lambda: "webhook failed" in first.output)
        first.kill()
        del hook.answer
        second = serve("--agent", PUPPET)
        assert await hook.wait_for_the_end("/a") == ended
        assert await hook.wait_for_the_end("/b") == cut_short
    assert {post.headers["x-a2a-notification-token"] for post in hook.posts} == {"hush"}
    assert "hush" not in first.output + second.output


async def test_a_send_that_a_kill_cut_short_is_not_run_again_by_its_repeat(serve):
    server = serve("--agent", PUPPET)
    async with server.client() as client:
        client.headers["Idempotency-Key"] = "k"
        task = await client.send("hang", blocking=False)
    server.kill()
    async with serve("--agent", PUPPET).client() as client:
        client.headers["Idempotency-Key"] = "k"
        again = await client.send("hang")
        assert (again["id"], state(again)) == (task["id"], "failed")
        assert (await client.call("list"))["totalSize"] == 1
