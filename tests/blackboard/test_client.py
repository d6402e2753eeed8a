"""`connect_board` when connecting is the hard part."""

from contextlib import asynccontextmanager, suppress
from functools import partial

import pytest
import trio
from msgspec.structs import replace

from support.a2a import open_site
from support.listener_site import Tls, wait_until
from tercet.actors import InvalidRequest, Unavailable
from tercet.runtime import Settings
from tercet.transports.blackboard import Rejected, connect_board, link
from tercet.transports.http.listener import open_listener


class Relay:
    """A network between a client and a server that can lose answers, and break."""

    def __init__(self, port):
        self._port = port
        self._scopes = []
        self.up = self.answering = True

    def cut(self):
        while self._scopes:
            self._scopes.pop().cancel()

    async def carry(self, client):
        async def pump(source, sink):
            with suppress(trio.BrokenResourceError):
                async for data in source:
                    if self.answering or source is client:
                        await sink.send_all(data)
            nursery.cancel_scope.cancel()

        if self.up:
            server = await trio.open_tcp_stream("127.0.0.1", self._port)
            async with server, trio.open_nursery() as nursery:
                self._scopes.append(nursery.cancel_scope)
                nursery.start_soon(pump, client, server)
                nursery.start_soon(pump, server, client)


@asynccontextmanager
async def relayed(**options):
    """The remote board, the relay that it goes through, and the same board in process."""
    with trio.fail_after(30):
        async with open_site() as site, trio.open_nursery() as nursery:
            relay = Relay(int(site.url.rpartition(":")[2]))
            (listener,) = await nursery.start(
                partial(trio.serve_tcp, relay.carry, 0, host="127.0.0.1")
            )
            url = f"http://127.0.0.1:{listener.socket.getsockname()[1]}"
            async with connect_board(url, **options) as board:
                yield board, relay, site.runtime.board()
            nursery.cancel_scope.cancel()


async def test_a_write_whose_answer_is_lost_is_not_repeated_but_a_read_is():
    async def write():
        with pytest.raises(Unavailable, match="may have been made"):
            await board.broadcast("once", "t")

    async def read():
        assert (await board.list("t")).topic == "t"

    async with relayed() as (board, relay, local):
        relay.answering = False
        async with trio.open_nursery() as nursery:
            nursery.start_soon(read)
            nursery.start_soon(write)
            await local.wait_for_broadcasts("t")
            relay.cut()
            relay.answering = True
        assert (await board.list("t")).cursor == 1


async def test_a_watch_misses_and_repeats_nothing_across_breaks():
    async with relayed() as (board, relay, local), board.watch("t") as watch:

        async def write():
            for number in range(100):
                await local.publish("t", "k", number)
                await trio.sleep(0.002)
                if number % 30 == 10:
                    relay.cut()

        async with trio.open_nursery() as nursery:
            nursery.start_soon(write)
            assert [(await anext(watch)).entry.payload for _ in range(100)] == list(range(100))


async def test_a_wait_keeps_its_deadline(monkeypatch, waiting):
    async def wait():
        awaited = await board.wait("t", "k", seconds=1)
        assert awaited.status == "timed_out"
        assert awaited.waited_ms >= 990

    async with relayed() as (board, relay, local), trio.open_nursery() as nursery:
        asked, perform = [], type(local).perform
        monkeypatch.setattr(
            type(local), "perform", lambda self, op: asked.append(op.seconds) or perform(self, op)
        )
        nursery.start_soon(wait)
        await waiting(1)
        await trio.sleep(0.2)
        relay.cut()
    assert asked[1] <= asked[0] - 0.2


async def test_calls_wait_for_a_server_that_is_away_but_not_for_ever():
    async with relayed(patience=0.1) as (board, relay, _):
        relay.up = False
        relay.cut()
        for call in (
            partial(board.read, "t", "k"),
            partial(board.publish, "t", "k", 1),
            partial(board.wait, "t", "k", seconds=0.1),
        ):
            with pytest.raises(Unavailable, match=r"Cannot reach [^ ]+ [^.]+\.$"):
                await call()
        relay.up = True
        assert await board.read("t", "k") is None
    with pytest.raises(Unavailable, match="closed"):
        await board.read("t", "k")


async def test_a_connection_that_falls_silent_is_replaced(monkeypatch):
    monkeypatch.setattr(link, "PING_SECONDS", 0.2)
    async with relayed() as (board, relay, _):
        relay.answering = False
        with pytest.raises(Unavailable, match="did not answer in time"):
            await board.publish("t", "k", 1)
        relay.answering = True
        assert (await board.read("t", "k")).payload == 1


async def test_a_wrong_token_or_url_fails_at_once_and_says_why(site, dead_url):
    async with site({"tokens": {"ann": "right", "bob": "other"}}) as client:
        for url, token, kind, words in [
            (client.url, "hunter2", Rejected, "401. The bearer token is not valid"),
            (client.url, None, Rejected, "needs a token"),
            (client.url, "hunter2\n", InvalidRequest, "ASCII"),
            (f"{client.url}/elsewhere", "right", Rejected, "404"),
            (client.url.replace("http", "https"), "right", Unavailable, "Cannot reach"),
            (dead_url, None, Unavailable, "nothing listens there"),
            (dead_url.removeprefix("http://"), None, InvalidRequest, "must be like"),
            (dead_url.replace("//", "//me:hunter2@"), None, InvalidRequest, "password"),
        ]:
            with pytest.raises(kind, match=words) as failure:
                async with connect_board(url, token=token):
                    pass
            assert "hunter2" not in str(failure.value)
        async with connect_board(client.url, token="right") as board:
            assert board.author == "ann"
            await board.publish("t", "k", 1)
        async with connect_board(client.url, token="other", author="ann") as board:
            assert await board.read("t", "k") is None


async def test_it_works_over_tls_and_under_a_prefix(tmp_path):
    tls = Tls(tmp_path)
    async with open_site() as site:

        async def mounted(scope, receive, send):
            assert scope["path"] == "/agents/one/board/ws"
            await site.runtime.app({**scope, "root_path": "/agents/one"}, receive, send)

        async with open_listener(
            mounted, replace(Settings().server, port=0, **tls.settings)
        ) as listener:
            url = f"{listener.url}/agents/one/"
            async with connect_board(url, tls=tls.context()) as board:
                assert (await board.publish("t", "k", 1)).status == "published"
            with pytest.raises(Rejected, match="certificate verify failed"):
                async with connect_board(url):
                    pass


@pytest.mark.parametrize("ending", ["kill", "stop"])
async def test_watchers_waiters_and_ttls_outlast_the_process(serve, ending):
    server, heard = serve("--mode", "echo"), []

    async def follow(watch):
        async for update in watch:
            heard.append((update.type, update.key))

    async def wait():
        assert (await board.wait("t", "after")).payload == 3

    with trio.fail_after(60):
        async with connect_board(server.url) as board, board.watch("t") as watch:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(follow, watch)
                await board.publish("t", "kept", 1, ttl_seconds=600)
                kept = await board.read("t", "kept")
                await board.publish("brief", "k", 2, ttl_seconds=0.1)
                async with trio.open_nursery() as waits:
                    waits.start_soon(wait)
                    await trio.sleep(0.1)
                    await trio.to_thread.run_sync(getattr(server, ending))
                    port = server.url.rpartition(":")[2]
                    await trio.to_thread.run_sync(serve, "--mode", "echo", "--port", port)
                    await board.publish("t", "after", 3)
                await wait_until(lambda: len(heard) >= 2)
                nursery.cancel_scope.cancel()
            assert heard == [("published", "kept"), ("published", "after")]
            assert await board.read("t", "kept") == kept
            assert await board.read("brief", "k") is None
