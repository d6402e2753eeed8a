"""A chat-completions server on loopback that is as strict as DeepSeek.

It runs in threads of its own, so sync tests, trio tests and subprocesses can all call it:

    with ModelServer() as model:
        model.script("Hi.", Reply(["Hel", "lo"], reasoning="Greet."), Failure(503))
        ...  # point DEEPSEEK_BASE_URL at model.base_url, DEEPSEEK_API_KEY at model.api_key
        assert model.requests[0]["messages"][-1]["content"] == "Hello?"
        assert model.refusals == []

Each valid request takes the next scripted reply. With none left, `model.respond(body)` gives it;
by default that is `You said: FIRST | SECOND`, quoting every user message. A reply is one of:

    "text"                                      short for Reply("text")
    Reply(["a", "b"], reasoning=["r"])          one delta for each piece
    Reply(tool_calls=[Call("add", {"a": 1})])   the fragments of several calls interleave
    Reply("a", finish_reason="length", usage={"prompt_tokens": 9})
    Reply(["a", "b"], pace=0.01)                seconds before each delta
    Reply(["a", "b"], reset_after=1)            a TCP reset after that many deltas
    Reply(["a", "b"], end_after=1)              a clean end of the body, with no [DONE]
    Reply(["a", "b"], stall_after=1)            silence until the client hangs up
    Reply(["a", "b"], hold_after=1)             silence until `reply.release()`; with
                                                `keep_alive=SECONDS`, comment lines meanwhile
    Failure(429, "Slow down", headers={"Retry-After": "1"})
    Raw([b"data: ...\\n\\n"])                     any bytes, from any iterable, as the body

For several agents at once, or across restarts, set `model.respond = Roles(name=[reply, ...])`.

A `Reply` has two `threading.Event`s: `paused` is set when it reaches its hold or stall, and
`hung_up` when the client leaves before its end. From trio, `await wait_for(reply.paused)`.

The server records `requests` (every decoded body that came with the right key), `heads` (each
request's path and headers), `refusals` (the reason for each 400 that its own checks gave), and
counts `connections` and `hangups`. `ModelServer(context_window=N)` refuses prompts over N tokens,
at four characters a token. `api_key=None` asks for no key, and `tls=CONTEXT` serves HTTPS.
"""

import json
import select
import socket
import struct
import threading
import time
from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count, zip_longest

import trio

FIELDS = {
    *("model", "messages", "stream", "stream_options", "max_tokens", "tools", "tool_choice"),
    *("thinking", "reasoning_effort", "temperature", "top_p", "stop", "response_format", "user_id"),
}
MESSAGE_FIELDS = {
    "system": {"role", "content", "name"},
    "user": {"role", "content", "name"},
    "assistant": {"role", "content", "name", "reasoning_content", "tool_calls"},
    "tool": {"role", "content", "tool_call_id"},
}
EFFORTS = {"none", "minimal", "low", "medium", "high", "xhigh", "max", "ultra"}
POLL = 0.01

_call_numbers = count(1)


@dataclass
class Call:
    name: str
    arguments: dict | str = "{}"
    id: str = field(default_factory=lambda: f"call_{next(_call_numbers)}")

    def fragments(self, index):
        text = self.arguments if isinstance(self.arguments, str) else json.dumps(self.arguments)
        function = {"name": self.name, "arguments": ""}
        yield {"index": index, "id": self.id, "type": "function", "function": function}
        for half in text[: len(text) // 2], text[len(text) // 2 :]:
            yield {"index": index, "function": {"arguments": half}}


@dataclass
class Reply:
    text: str | Sequence[str] = ()
    _: KW_ONLY
    reasoning: str | Sequence[str] = ()
    tool_calls: Sequence[Call] = ()
    finish_reason: str | None = None
    usage: dict | None = None
    pace: float = 0
    reset_after: int | None = None
    end_after: int | None = None
    stall_after: int | None = None
    hold_after: int | None = None
    keep_alive: float | None = None

    def __post_init__(self):
        self.paused = threading.Event()
        self.hung_up = threading.Event()
        self.released = threading.Event()

    def release(self):
        self.released.set()

    def deltas(self):
        for name, pieces in ("reasoning_content", self.reasoning), ("content", self.text):
            for piece in [pieces] if isinstance(pieces, str) else pieces:
                yield {"content": None, "reasoning_content": None, name: piece}
        calls = (call.fragments(index) for index, call in enumerate(self.tool_calls))
        for fragments in zip_longest(*calls):
            yield from ({"tool_calls": [fragment]} for fragment in fragments if fragment)


@dataclass
class Raw:
    chunks: Iterable[bytes]
    status: int = 200
    headers: dict = field(default_factory=lambda: {"Content-Type": "text/event-stream"})


@dataclass
class Failure:
    status: int
    message: str = "The server failed."
    headers: dict = field(default_factory=dict)

    def raw(self):
        kind = "invalid_request_error" if self.status < 500 else "server_error"
        error = {"message": self.message, "type": kind, "param": None, "code": kind}
        headers = {"Content-Type": "application/json", **self.headers}
        return Raw([json.dumps({"error": error}).encode()], self.status, headers)


def text_of(message):
    content = message["content"] or ""
    return content if isinstance(content, str) else "".join(p.get("text", "") for p in content)


def quote_user(body):
    return "You said: " + " | ".join(text_of(m) for m in body["messages"] if m["role"] == "user")


def results_in(body):
    return [message["content"] for message in body["messages"] if message["role"] == "tool"]


class Roles(dict):
    """A `respond` that keeps no place, so a request that is made again gets the same reply.

    A conversation follows the script under its first message that names one, a step for each
    assistant message. Past the end it answers with its tool results. A step is a reply, a `Call`
    or a list of them, or a function of the request's body that gives one of those.
    """

    def __call__(self, body):
        messages = body["messages"]
        script = next((self[text_of(m)] for m in messages if text_of(m) in self), ())
        number = sum(message["role"] == "assistant" for message in messages)
        step = script[number] if number < len(script) else " | ".join(results_in(body)) or "OK."
        step = step(body) if callable(step) else step
        step = [step] if isinstance(step, Call) else step
        return Reply(reasoning="Next.", tool_calls=step) if isinstance(step, list) else step


async def wait_for(event, seconds=20):
    """Wait in real time for a `threading.Event`."""
    assert await trio.to_thread.run_sync(event.wait, seconds), "the event was never set"


class ModelServer:
    def __init__(self, *, api_key="sk-loopback-0123456789", context_window=1_048_576, tls=None):
        self.api_key = api_key
        self.context_window = context_window
        self.respond = quote_user
        self.requests = []
        self.heads = []
        self.refusals = []
        self.connections = 0
        self.hangups = 0
        self._replies = deque()
        self._tls = tls

    def script(self, *replies):
        self._replies.extend(replies)

    def __enter__(self):
        self._listener = _Listener(self, self._tls)
        scheme = "https" if self._tls else "http"
        self.base_url = f"{scheme}://127.0.0.1:{self._listener.server_address[1]}"
        threading.Thread(target=self._listener.serve_forever, args=[POLL], daemon=True).start()
        return self

    def __exit__(self, *exc_info):
        self._listener.close()

    def _answer(self, path, headers, content):
        self.heads.append((path, headers))
        if path.partition("?")[0].removeprefix("/v1") != "/chat/completions":
            return Failure(404, "Not found")
        if self.api_key and headers["Authorization"] != f"Bearer {self.api_key}":
            return Failure(401, "Authentication Fails, Your api key is invalid")
        try:
            body = json.loads(content)
            self.requests.append(body)
            reason = next(_faults(body, self.context_window), None)
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            reason = f"Failed to deserialize the JSON body: {error!r}"
        if reason:
            self.refusals.append(reason)
            return Failure(400, reason)
        with suppress(IndexError):
            return self._replies.popleft()
        return self.respond(body)


def _prompt_tokens(body):
    texts = (text_of(m) + str(m.get("tool_calls", "")) for m in body["messages"])
    return (sum(map(len, texts)) + len(str(body.get("tools", "")))) // 4 + 1


def _faults(body, context_window):
    if unknown := body.keys() - FIELDS:
        yield f"Unknown fields: {sorted(unknown)}"
    if not body["model"] or not body["messages"]:
        yield "Empty model or messages"
    if body.get("stream") is not True:
        yield "This server only streams"
    if body.get("reasoning_effort", "high") not in EFFORTS:
        yield "Unknown reasoning_effort"
    if body.get("tools") == []:
        yield "Invalid 'tools': empty array"
    for tool in body.get("tools", ()):
        if tool["type"] != "function" or tool["function"]["parameters"].get("type") != "object":
            yield f"Invalid schema for function {tool['function']['name']!r}"
    implied = "disabled" if body.get("reasoning_effort") == "none" else "enabled"
    thinking = body.get("thinking", {"type": implied})["type"]
    if thinking not in ("enabled", "disabled"):
        yield "Unknown thinking.type"
    yield from _history_faults(body["messages"], thinking == "enabled" and "tools" in body)
    if (wanted := _prompt_tokens(body) + body.get("max_tokens", 0)) > context_window:
        yield (
            f"This model's maximum context length is {context_window} tokens. "
            f"However, you requested {wanted} tokens."
        )


def _history_faults(messages, needs_reasoning):
    unanswered = []
    for index, message in enumerate(messages):
        role, content, where = message["role"], message["content"], f"messages[{index}]"
        if unknown := message.keys() - MESSAGE_FIELDS[role]:
            yield f"{where}: unknown fields {sorted(unknown)}"
        if content is None and not message.get("tool_calls"):
            yield f"{where}: content or tool_calls must be set"
        if isinstance(content, list) and role != "user":
            yield f"{where}: content must be a string"
        if role == "system" and index:
            yield f"{where}: a system message must come first"
        if role == "tool":
            if message["tool_call_id"] not in unanswered:
                yield f"{where}: a tool message must answer a preceding message with tool_calls"
            unanswered.remove(message["tool_call_id"])
        elif unanswered:
            break
        if role == "assistant":
            if needs_reasoning and not isinstance(message.get("reasoning_content"), str):
                yield f"{where}: the reasoning_content in the thinking mode must be passed back"
            if message.get("tool_calls") == []:
                yield f"{where}: tool_calls is an empty array"
            for call in message.get("tool_calls", ()):
                if not call["id"] or call["id"] in unanswered or call["type"] != "function":
                    yield f"{where}: a tool call needs a type and an id of its own"
                if not isinstance(call["function"]["arguments"], str):
                    yield f"{where}: arguments must be a string"
                unanswered.append(call["id"])
    if unanswered:
        yield f"A message with tool_calls must be followed by tool messages for {unanswered}"
    if messages[-1]["role"] not in ("user", "tool"):
        yield "The last message must be a user or tool message"


class _Listener(ThreadingHTTPServer):
    request_queue_size = 4096

    def __init__(self, model, tls):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.model = model
        self.tls = tls
        self.open_sockets = set()

    def get_request(self):
        connection, address = super().get_request()
        self.model.connections += 1
        if self.tls:
            connection = self.tls.wrap_socket(connection, server_side=True)
        self.open_sockets.add(connection)
        return connection, address

    def shutdown_request(self, connection):
        self.open_sockets.discard(connection)
        connection.close()

    def close(self):
        self.shutdown()
        self.server_close()
        for connection in list(self.open_sockets):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *args):
        pass

    def handle(self):
        with suppress(OSError):
            super().handle()

    def do_POST(self):
        length = int(self.headers["Content-Length"])
        if len(content := self.rfile.read(length)) < length:
            raise ConnectionError
        reply = self.server.model._answer(self.path, self.headers, content)
        if isinstance(reply, str):
            reply = Reply(reply)
        if isinstance(reply, Failure):
            reply = reply.raw()
        raw = reply if isinstance(reply, Raw) else Raw(self.events(reply, json.loads(content)))
        try:
            self.send_response(raw.status)
            for name, value in {**raw.headers, "Transfer-Encoding": "chunked"}.items():
                self.send_header(name, value)
            self.end_headers()
            for chunk in raw.chunks:
                self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
            self.wfile.write(b"0\r\n\r\n")
        except _Reset:
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.close_connection = True
        except OSError:
            self.server.model.hangups += 1
            if isinstance(reply, Reply):
                reply.hung_up.set()
            raise

    def events(self, reply, body):
        def event(delta, finish_reason=None, usage=None):
            choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
            chunk = {"object": "chat.completion.chunk", "model": body["model"], "choices": [choice]}
            return f"data: {json.dumps(chunk | {'usage': usage}, ensure_ascii=False)}\n\n".encode()

        yield event({"role": "assistant", "content": ""})
        for sent, delta in enumerate([*reply.deltas(), None]):
            if sent in (reply.hold_after, reply.stall_after):
                yield from self.pause(reply)
            if sent == reply.reset_after:
                raise _Reset
            if sent == reply.end_after:
                return
            if delta:
                time.sleep(reply.pace)
                yield event(delta)
        usage = reply.usage or {"prompt_tokens": _prompt_tokens(body), "completion_tokens": sent}
        yield event(
            {"content": ""},
            reply.finish_reason or ("tool_calls" if reply.tool_calls else "stop"),
            usage if body.get("stream_options", {}).get("include_usage") else None,
        )
        yield b"data: [DONE]\n\n"

    def pause(self, reply):
        reply.paused.set()
        # A client sends nothing while it reads a reply, so a readable socket is a closed one.
        hangup = select.poll()
        hangup.register(self.connection, select.POLLIN)
        while not reply.released.wait(reply.keep_alive or 5 * POLL):
            if hangup.poll(0):
                raise ConnectionError
            if reply.keep_alive:
                yield b": keep-alive\n\n"


class _Reset(Exception):
    pass
