"""What only the hypercorn listener does: TLS and HTTP/2."""

import logging
from contextlib import asynccontextmanager

import h2.connection
import h2.events
import httpx2
import pytest
import trio
from h2.errors import ErrorCodes

from support.listener_site import Site, Tls, wait_until
from tercet.transports.http.listener import ClientGone, ListenerError, open_listener
from tercet.transports.http.settings import ServerSettings


@pytest.fixture
def tls(tmp_path):
    return Tls(tmp_path)


@pytest.fixture
def serve(caplog):
    @asynccontextmanager
    async def serve(expected_errors=0, **settings):
        site, settings = Site(), ServerSettings(**{"port": 0, "http2": True, **settings})
        with trio.fail_after(30):
            async with open_listener(site, settings) as site.listener:
                yield site
        assert sum(r.levelno >= logging.ERROR for r in caplog.records) == expected_errors

    return serve


def https_client(site, tls):
    return httpx2.AsyncClient(
        base_url=site.listener.url, verify=tls.context(), http2=True, trust_env=False, timeout=None
    )


class Frames:
    """A cleartext HTTP/2 client that never opens its flow-control windows."""

    def __init__(self, stream):
        self.stream = stream
        self.h2 = h2.connection.H2Connection()
        self.h2.initiate_connection()
        self._events = []

    async def flush(self):
        await self.stream.send_all(self.h2.data_to_send())

    async def request(self, path, end_stream=True):
        stream_id = self.h2.get_next_available_stream_id()
        headers = {":method": "POST", ":scheme": "http", ":authority": "x", ":path": path}
        self.h2.send_headers(stream_id, headers.items(), end_stream=end_stream)
        await self.flush()
        return stream_id

    async def expect(self, kind):
        while True:
            while not self._events:
                data = await self.stream.receive_some()
                assert data, "the server closed the connection"
                self._events = self.h2.receive_data(data)
            if isinstance(event := self._events.pop(0), kind):
                return event

    async def status(self):
        return int(dict((await self.expect(h2.events.ResponseReceived)).headers)[b":status"])


@asynccontextmanager
async def open_frames(site):
    async with await trio.open_tcp_stream("127.0.0.1", site.listener.port) as stream:
        yield Frames(stream)


@pytest.mark.parametrize(("http2", "version"), [(True, "HTTP/2"), (False, "HTTP/1.1")])
async def test_tls_offers_http2_only_when_it_is_set(serve, tls, http2, version):
    async with serve(http2=http2, **tls.settings) as site, https_client(site, tls) as client:
        body = bytes(range(256)) * 4096
        response = await client.post("/echo", content=body)
        assert (response.http_version, response.content) == (version, body)


async def test_requests_share_a_connection_with_a_quiet_stream(serve, tls):
    settings = {"idle_timeout": 0.3, "stall_timeout": 0.3, **tls.settings}
    async with serve(**settings) as site, https_client(site, tls) as client:
        async with client.stream("GET", "/stream") as stream:
            assert (await client.get("/")).text == "hello"
            await trio.sleep(0.5)
            site.release.set()
            assert await stream.aread() == b"firstlast"
        assert len({scope["client"] for scope in site.scopes}) == 1


async def test_an_early_answer_spares_the_connection(serve, tls):
    async with serve(**tls.settings) as site, https_client(site, tls) as client:
        response = await client.post("/refuse", content=bytes(2 * 1024 * 1024))
        assert (response.status_code, response.text) == (413, "too large")
        assert (await client.get("/")).text == "hello"
        assert len({scope["client"] for scope in site.scopes}) == 1


async def test_a_failed_handshake_harms_nobody(serve, tls):
    async with serve(**tls.settings) as site, https_client(site, tls) as client:
        async with await trio.open_tcp_stream("127.0.0.1", site.listener.port) as plain:
            await plain.send_all(b"GET / HTTP/1.1\r\nHost: x\r\n\r\n")
            assert b"hello" not in await plain.receive_some()
        assert (await client.get("/")).text == "hello"


@pytest.mark.parametrize("fault", ["missing", "garbage", "other key", "no cert", "no key"])
async def test_bad_tls_files_name_the_settings(serve, tls, tmp_path_factory, fault):
    settings = tls.settings
    match fault:
        case "missing":
            settings["tls_cert"].unlink()
        case "garbage":
            settings["tls_cert"].write_text("not a certificate")
        case "other key":
            settings["tls_key"] = Tls(tmp_path_factory.mktemp("other")).settings["tls_key"]
        case "no cert":
            del settings["tls_cert"]
        case "no key":
            del settings["tls_key"]
    with pytest.raises(ListenerError, match=r"server\.tls_cert"):
        async with serve(**settings):
            pass


async def test_a_reset_stream_disconnects_only_its_own_request(serve):
    async with serve() as site, open_frames(site) as client:
        stream_id = await client.request("/silent-stream")
        await client.status()
        client.h2.reset_stream(stream_id)
        await client.request("/")
        await site.disconnected.wait()
        assert await client.status() == 200


async def test_a_closed_connection_disconnects_its_requests(serve):
    async with serve() as site:
        async with open_frames(site) as client:
            await client.request("/silent-stream")
            await client.request("/endless")
            assert (await client.status(), await client.status()) == (200, 200)
        await site.disconnected.wait()
        site.listener.stop_accepting()
        await site.listener.wait_drained()
        assert isinstance(site.errors[0], ClientGone)


async def test_a_shut_window_holds_the_app_back_and_then_times_out(serve):
    async with serve(stall_timeout=0.2) as site, open_frames(site) as client:
        await client.request("/endless")
        await client.expect(h2.events.StreamReset)
        assert site.writes <= 1 and isinstance(site.errors[0], ClientGone)


async def test_a_stalled_body_gets_408(serve):
    async with serve(stall_timeout=0.2) as site, open_frames(site) as client:
        await client.request("/echo", end_stream=False)
        assert await client.status() == 408


async def test_app_faults_end_their_own_streams(serve):
    async with serve(expected_errors=3) as site, open_frames(site) as client:
        for path in ("/crash", "/split-header"):
            await client.request(path)
            assert await client.status() == 500
        await client.request("/crash-midway")
        assert (await client.expect(h2.events.StreamReset)).error_code == ErrorCodes.INTERNAL_ERROR
        await client.request("/")
        assert await client.status() == 200


async def test_a_connection_outlives_a_thousand_requests_and_resets(serve):
    async with serve() as site, open_frames(site) as client:
        for _ in range(21):
            opened = [await client.request("/silent-stream") for _ in range(50)]
            for _ in opened:
                await client.status()
            for stream_id in opened:
                client.h2.reset_stream(stream_id)
        await client.request("/")
        assert await client.status() == 200


async def test_broken_frames_end_only_their_connection(serve):
    async with serve() as site, open_frames(site) as bad, open_frames(site) as good:
        await bad.flush()
        await bad.stream.send_all(bytes(9))  # a DATA frame on stream 0
        goodbye = await bad.expect(h2.events.ConnectionTerminated)
        assert goodbye.error_code == ErrorCodes.PROTOCOL_ERROR
        await good.request("/")
        assert await good.status() == 200


async def test_a_path_outside_ascii_ends_only_its_stream(serve):
    async with serve() as site, open_frames(site) as client:
        await client.request("/你")
        assert (await client.expect(h2.events.StreamReset)).error_code == ErrorCodes.PROTOCOL_ERROR
        await client.request("/")
        assert await client.status() == 200


async def test_an_idle_connection_is_told_to_go_away(serve):
    async with serve(idle_timeout=0.2) as site, open_frames(site) as client:
        await client.request("/")
        assert (await client.expect(h2.events.ConnectionTerminated)).error_code == 0


async def test_draining_refuses_new_streams_and_finishes_old_ones(serve):
    async with serve() as site, open_frames(site) as client:
        await client.request("/block")
        await wait_until(lambda: site.scopes)
        site.listener.stop_accepting()
        await client.request("/")
        assert (await client.expect(h2.events.StreamReset)).error_code == ErrorCodes.REFUSED_STREAM
        site.release.set()
        assert (await client.expect(h2.events.DataReceived)).data == b"released"
        await client.expect(h2.events.StreamEnded)
        await client.expect(h2.events.ConnectionTerminated)
        await site.listener.wait_drained()
