"""A bare JSON-RPC client for either generation of A2A, and ways to read what comes back."""

import json
from contextlib import asynccontextmanager

import httpx2
from msgspec.structs import replace

from support.agents import puppet
from tercet.runtime import Settings, open_runtime
from tercet.transports.http.listener import open_listener

METHODS = {
    "send": ("SendMessage", "message/send"),
    "stream": ("SendStreamingMessage", "message/stream"),
    "get": ("GetTask", "tasks/get"),
    "list": ("ListTasks", "tasks/list"),
    "cancel": ("CancelTask", "tasks/cancel"),
    "subscribe": ("SubscribeToTask", "tasks/resubscribe"),
    "extended": ("GetExtendedAgentCard", "agent/getAuthenticatedExtendedCard"),
}


class RpcFailure(Exception):
    def __init__(self, error, status):
        super().__init__(error["message"])
        self.code, self.data, self.status = error["code"], error.get("data"), status


class Client:
    def __init__(self, http, version="1.0", token=None):
        self.http, self.version = http, version
        self.headers = {"A2A-Version": "1.0"} if version == "1.0" else {}
        if token:
            self.headers["Authorization"] = f"Bearer {token}"

    def holding(self, token):
        return Client(self.http, self.version, token)

    def envelope(self, operation, params):
        method = METHODS[operation][self.version != "1.0"] if operation in METHODS else operation
        return {"jsonrpc": "2.0", "id": 7, "method": method, "params": params}

    def message(self, text, **fields):
        if self.version == "1.0":
            return {"messageId": "m", "role": "ROLE_USER", "parts": [{"text": text}], **fields}
        parts = [{"kind": "text", "text": text}]
        return {"kind": "message", "messageId": "m", "role": "user", "parts": parts, **fields}

    async def call(self, operation, **params):
        body = self.envelope(operation, params)
        return _result(await self.http.post("/", json=body, headers=self.headers))

    async def send(self, text, *, blocking=True, **fields):
        configuration = (
            {"returnImmediately": True} if self.version == "1.0" else {"blocking": False}
        )
        extra = {} if blocking else {"configuration": configuration}
        return unwrap(await self.call("send", message=self.message(text, **fields), **extra))

    @asynccontextmanager
    async def open(self, operation, *, last_event_id=None, **params):
        headers = self.headers | ({"Last-Event-ID": last_event_id} if last_event_id else {})
        body = self.envelope(operation, params)
        async with self.http.stream("POST", "/", json=body, headers=headers) as response:
            if response.headers["content-type"] != "text/event-stream":
                await response.aread()
                raise AssertionError(f"not a stream: {_result(response)}")
            yield Events(response)

    def streaming(self, text, **fields):
        return self.open("stream", message=self.message(text, **fields))

    async def stream(self, text, **fields):
        async with self.streaming(text, **fields) as events:
            return await events.rest()


class Events:
    def __init__(self, response):
        self._lines = response.aiter_lines()
        self.last_id = None
        self.comments = 0

    async def next(self):
        async for line in self._lines:
            if line.startswith("id: "):
                self.last_id = line[4:]
            elif line.startswith(":"):
                self.comments += 1
            elif line.startswith("data: "):
                frame = json.loads(line[6:])
                assert (frame["jsonrpc"], frame["id"]) == ("2.0", 7)
                return unwrap(frame["result"])
        return None

    async def take(self, count):
        return [await self.next() for _ in range(count)]

    async def rest(self):
        events = []
        while (event := await self.next()) is not None:
            events.append(event)
        return events


def _result(response):
    body = response.json()
    if "error" in body:
        raise RpcFailure(body["error"], response.status_code)
    assert (body["jsonrpc"], body["id"]) == ("2.0", 7)
    return body["result"]


def unwrap(item):
    """A 1.0 payload with the `kind` that 0.3 gives it."""
    if "kind" in item:
        return item
    ((key, value),) = item.items()
    return {"kind": key.replace("Update", "-update"), **value}


def state(item):
    return item["status"]["state"].removeprefix("TASK_STATE_").lower().replace("_", "-")


def reply(task):
    return task["artifacts"][0]["parts"][0]["text"]


def status_text(item):
    return item["status"]["message"]["parts"][0]["text"]


def outline(events):
    """Each event in a word: a state, `+chunk`, `=replacement`, with `.` after a last chunk."""

    def word(event):
        if event["kind"] != "artifact-update":
            return f"task {state(event)}" if event["kind"] == "task" else state(event)
        text = event["artifact"]["parts"][0].get("text", event["artifact"]["name"])
        return ("+" if event["append"] else "=") + text + ("." if event["lastChunk"] else "")

    return [word(event) for event in events]


@asynccontextmanager
async def open_site(settings=None, *, agent=puppet, version="1.0", **options):
    """A runtime behind a real listener in this process, and a client of it."""
    settings = replace(settings or Settings(), shutdown_timeout=0)
    async with (
        open_runtime(settings, agent=agent, **options) as runtime,
        open_listener(runtime.app, replace(settings.server, port=0)) as listener,
        httpx2.AsyncClient(
            base_url=listener.url, timeout=30, trust_env=False, verify=False
        ) as http,
    ):
        client = Client(http, version)
        client.runtime, client.url = runtime, listener.url
        yield client
