"""Loopback servers for the A2A client to call: the official SDKs, scripted ones, and a relay."""

import json
import os
import subprocess
import sys
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import h11
import trio

from support.official_client import sdk_packages
from tercet.actors.kernel import open_plain_nursery

CARD = "/.well-known/agent-card.json"


@contextmanager
def official_server(version):
    """Gives the URL of a server on `a2a-sdk`."""
    command = [sys.executable, "-S", Path(__file__).parents[1] / "peers" / "sdk_server.py"]
    env = os.environ | {"PYTHONPATH": str(sdk_packages(version))}
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield f"http://127.0.0.1:{int(process.stdout.readline())}"
        finally:
            process.kill()


@asynccontextmanager
async def listening(handler):
    async def guarded(stream):
        with suppress(trio.BrokenResourceError):
            await handler(stream)

    (listener,) = await trio.open_tcp_listeners(0, host="127.0.0.1")
    async with listener, open_plain_nursery() as nursery:
        await nursery.start(trio.serve_listeners, guarded, [listener])
        yield f"http://127.0.0.1:{listener.socket.getsockname()[1]}"
        nursery.cancel_scope.cancel()


@asynccontextmanager
async def open_relay(url):
    """Passes bytes on. It hangs up in place of the first response piece with each of `cuts`."""
    relay = SimpleNamespace(cuts=[], requests=b"")

    async def handle(client):
        server = await trio.open_tcp_stream("127.0.0.1", int(url.rpartition(":")[2]))
        async with server, open_plain_nursery() as nursery:

            async def forward():
                with suppress(trio.BrokenResourceError):
                    async for data in client:
                        relay.requests += data
                        await server.send_all(data)
                nursery.cancel_scope.cancel()

            nursery.start_soon(forward)
            async for data in server:
                if relay.cuts and relay.cuts[0] in data:
                    del relay.cuts[0]
                    break
                await client.send_all(data)
            nursery.cancel_scope.cancel()

    async with listening(handle) as relay.url:
        yield relay


class Request(SimpleNamespace):
    """Has `path`, `headers`, `method` (JSON-RPC's) and `params`."""

    async def respond(self, body, status=200, **headers):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        fields = "".join(f"{name.replace('_', '-')}: {text}\r\n" for name, text in headers.items())
        head = f"HTTP/1.1 {status} X\r\nConnection: close\r\n{fields}\r\n"
        await self.stream.send_all(head.encode() + body)

    async def result(self, result):
        await self.respond({"jsonrpc": "2.0", "id": 1, "result": result})

    async def events(self, *results):
        frames = "".join(f"data: {json.dumps({'result': each})}\r\n\r\n" for each in results)
        await self.respond(frames.encode(), Content_Type="text/event-stream")


@asynccontextmanager
async def open_scripted(answer, card=(), card_path=CARD):
    """Serves a 0.3 card, and hands each POST to `answer`. Returning from that hangs up."""
    server = SimpleNamespace(requests=[], calls=[])

    async def handle(stream):
        connection, events = h11.Connection(h11.SERVER), []
        while not isinstance(event := connection.next_event(), h11.EndOfMessage):
            if event is h11.NEED_DATA:
                connection.receive_data(await stream.receive_some())
            elif isinstance(event, h11.ConnectionClosed):
                return
            else:
                events.append(event)
        head, call = events[0], json.loads(b"".join(each.data for each in events[1:]) or b"{}")
        request = Request(stream=stream, path=head.target.decode(), params=call.get("params"))
        request.method = call.get("method")
        request.headers = {name.decode(): value.decode() for name, value in head.headers}
        server.requests.append(request)
        if head.method == b"POST":
            server.calls.append(request.method)
            await answer(request)
        elif request.path == card_path:
            usual = {"name": "odd", "url": server.url, "capabilities": {"streaming": True}}
            await request.respond(usual | dict(card))
        else:
            await request.respond(b"Not here.", 404)

    async with listening(handle) as server.url:
        yield server


def task(state, text=None, **more):
    artifacts = [] if text is None else [chunk(text)["artifact"]]
    ids = {"kind": "task", "id": "t", "contextId": "c"}
    return {**ids, "status": {"state": state}, "artifacts": artifacts, **more}


def status(state):
    return {"kind": "status-update", "taskId": "t", "contextId": "c", "status": {"state": state}}


def chunk(text, **more):
    artifact = {"artifactId": "a", "parts": [{"kind": "text", "text": text}]}
    return {"kind": "artifact-update", "taskId": "t", "artifact": artifact, **more}
