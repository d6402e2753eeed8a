"""A chat-completions server that takes no time, and tells how much the runtime took.

To a user's message it calls the tool `stamp` with the time. To that tool's result it answers with
two durations in seconds: from its call to this request, and from its call to the tool's start.
It reads only the end of a prompt, so a long history costs it next to nothing.
"""

import json
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

_STAMPS = re.compile(rb"sent ([\d.]+) ran ([\d.]+)")
_HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nContent-Length: %d\r\n\r\n"


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self) -> None:
        with suppress(ConnectionError):  # Each round ends by killing the client.
            super().handle()

    def do_POST(self) -> None:
        prompt = self.rfile.read(int(self.headers["Content-Length"]))
        now = time.monotonic()  # One clock for all the processes of a machine.
        delta: dict[str, object]
        if stamps := _STAMPS.search(prompt, prompt.rindex(b'"role"')):
            sent, ran = map(float, stamps.groups())
            delta = {"content": f"{now - sent} {ran - sent}"}
        else:
            function = {"name": "stamp", "arguments": json.dumps({"sent": time.monotonic()})}
            delta = {"tool_calls": [{"index": 0, "id": f"call_{now}", "function": function}]}
        usage = {"prompt_tokens": len(prompt) // 4, "completion_tokens": 10}
        chunk = {"choices": [{"delta": delta, "finish_reason": "stop"}], "usage": usage}
        body = f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n".encode()
        self.wfile.write(_HEAD % len(body) + body)


@contextmanager
def serving_model(host: str, handler: type[BaseHTTPRequestHandler] = _Handler) -> Iterator[str]:
    """Gives its base URL."""
    with ThreadingHTTPServer((host, 0), handler) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://{host}:{server.server_port}"
        finally:
            server.shutdown()
