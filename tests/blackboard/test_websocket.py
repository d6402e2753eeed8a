"""`/board/ws` as a plain client sees it."""

import json
from contextlib import asynccontextmanager

import pytest
import trio
from trio_websocket import ConnectionRejected, open_websocket_url

from support.listener_site import wait_until
from tercet.transports.blackboard.switchboard import MAX_WAITS


class Plain:
    def __init__(self, socket):
        self.socket = socket

    async def send(self, id, method, /, **params):
        frame = {"jsonrpc": "2.0", "id": id, "method": method, "params": params}
        await self.socket.send_message(json.dumps(frame))

    async def next(self):
        return json.loads(await self.socket.get_message())


@asynccontextmanager
async def plain(client, query="", headers=None):
    url = f"{client.url.replace('http', 'ws')}/board/ws{query}"
    async with open_websocket_url(url, extra_headers=headers) as socket:
        yield Plain(socket)


async def test_a_wait_holds_up_no_other_call(site):
    async with site() as client, plain(client, "?author=ann") as ws:
        await ws.send("wait", "await", topic="t", key="k")
        await ws.send("look", "read", topic="t", key="k")
        assert (await ws.next())["result"]["found"] is False
        await ws.send("write", "publish", topic="t", key="k", payload=1)
        answers = {each["id"]: each["result"] for each in [await ws.next(), await ws.next()]}
        assert (answers["wait"]["payload"], answers["write"]["author"]) == (1, "ann")


async def test_a_watch_is_pushed_from_a_cursor_until_cancelled(site, waiting):
    async with site() as client, plain(client) as ws:
        board = client.runtime.board()
        for key in "ab":
            await board.publish("t", key, 1)
        await ws.send(7, "watch", topic="t", after_version=1)
        watching = {"jsonrpc": "2.0", "method": "watching", "params": {"id": 7, "version": 1}}
        assert await ws.next() == watching
        assert (await ws.next())["params"]["update"]["key"] == "b"
        await board.broadcast("hello", "t")
        assert (await ws.next())["params"]["update"]["broadcast"]["message"] == "hello"
        await ws.send(8, "cancel", id=7)
        assert await ws.next() == {"jsonrpc": "2.0", "id": 8, "result": True}
        await waiting(0)


async def test_bad_frames_are_answered_and_the_socket_lives_on(site):
    async with site() as client, plain(client) as ws:
        for frame, code in ("{", -32700), (b"\xff", -32700), ("[]", -32600), ("{}", -32600):
            await ws.socket.send_message(frame)
            assert (await ws.next())["error"]["code"] == code
        await ws.send(1, "watch", topic="t")
        await ws.next()
        for id, method, code in [
            (2, "erase", -32601),
            (None, "read", -32600),
            (1, "watch", -32600),
            (3, "publish", 400),
            (4, "cancel", -32602),
        ]:
            await ws.send(id, method, topic="t")
            answer = await ws.next()
            assert (answer["id"], answer["error"]["code"]) == (id, code)


async def test_waits_are_bounded_and_end_with_their_socket(site, waiting):
    async with site() as client:
        async with plain(client) as ws:
            for id in range(MAX_WAITS + 1):
                await ws.send(id, "await", topic="t", key="k")
            refused = await ws.next()
            assert (refused["id"], refused["error"]["code"]) == (MAX_WAITS, 429)
            await ws.send("still", "read")
            assert "result" in await ws.next()
        await waiting(0)


async def test_writes_sent_without_waiting_are_made_in_order(site):
    async with site() as client, plain(client) as ws, trio.open_nursery() as nursery:
        versions = {}

        async def collect():
            while True:
                answer = await ws.next()
                versions[answer["id"]] = answer["result"]["version"]

        nursery.start_soon(collect)
        for id in range(1, 601):
            await ws.send(id, "publish", topic="t", key="k", payload=id)
        await wait_until(lambda: len(versions) == 600)
        assert list(versions) == list(versions.values())
        nursery.cancel_scope.cancel()


async def test_each_call_of_an_array_gets_its_own_answer(site):
    write = {"jsonrpc": "2.0", "method": "publish", "params": {"topic": "t", "key": "k"}}
    good = {**write, "params": {**write["params"], "payload": 1}}
    async with site() as client, plain(client) as ws:
        await ws.socket.send_message(
            json.dumps([{**good, "id": 1}, {**write, "id": 2}, {**good, "id": 3}])
        )
        answers = []
        while len(answers) < 3:
            message = await ws.next()
            answers += message if isinstance(message, list) else [message]
        assert {each["id"]: "result" in each for each in answers} == {1: True, 2: False, 3: True}


async def test_an_upgrade_is_checked_for_host_origin_and_token(site):
    right = (b"authorization", b"Bearer right")
    async with site({"token": "right"}) as client:
        for headers, status in ([], 401), ([right, (b"origin", b"https://a.example")], 403):
            with pytest.raises(ConnectionRejected) as refusal:
                async with plain(client, headers=headers):
                    pass
            assert refusal.value.status_code == status
        upgrade = {
            "Authorization": "Bearer right",
            "Host": "elsewhere.example",
            "Connection": "upgrade",
            "Upgrade": "websocket",
            "Sec-WebSocket-Version": "13",
            "Sec-WebSocket-Key": "A" * 22 + "==",
        }
        assert (await client.http.get("/board/ws", headers=upgrade)).status_code == 403
