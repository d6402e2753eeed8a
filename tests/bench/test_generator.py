"""The load generator against a scripted server: it counts right replies and no others."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from bench.generator import Generator
from bench.measure import RoundFailed
from bench.scenarios import send, stream

COMPLETED = {"state": "TASK_STATE_COMPLETED"}


@contextmanager
def serve(answer, *, status=200, id_offset=0, keep_alive=True, cut_short=False):
    """`answer` turns a request's text into a result, or into a list of them to stream."""
    texts = []

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            text = request["params"]["message"]["parts"][0]["text"]
            texts.append(text)
            results = answer(text)

            def encode(result):
                return json.dumps({"id": request["id"] + id_offset, "result": result}).encode()

            self.send_response(status)
            if not keep_alive:
                self.send_header("Connection", "close")
            if isinstance(results, list):
                self.send_header("Transfer-Encoding", "chunked")
                events = b"".join(b": ping\r\ndata: %b\r\n\r\n" % encode(r) for r in results)
                # HTTP chunks need not line up with events.
                pieces = [events[at : at + 1000] for at in range(0, len(events), 1000)]
                body = b"".join(b"%x\r\n%b\r\n" % (len(p), p) for p in [*pieces, b""])
            else:
                body = encode(results)
                self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body[:-1] if cut_short else body)
            self.close_connection |= cut_short

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server.server_address, texts
        finally:
            server.shutdown()


def artifact(text):
    return {"artifactId": "a", "parts": [{"text": text}]}


def echo(text, status=COMPLETED):
    return {"task": {"status": status, "artifacts": [artifact(text)]}}


def update(text, append):
    return {"artifactUpdate": {"artifact": artifact(text), "append": append}}


def chunks(text):
    count, tag = text.split()
    return [
        {"task": {"status": {"state": "TASK_STATE_SUBMITTED"}}},
        *(update(f"{tag}.{index} ", append=index > 0) for index in range(int(count))),
        {"statusUpdate": {"status": COMPLETED}},
    ]


def chunks_then_whole(text):
    *events, last = chunks(text)
    whole = "".join(e["artifactUpdate"]["artifact"]["parts"][0]["text"] for e in events[1:])
    return [*events, update(whole, append=False), last]


@pytest.mark.parametrize("keep_alive", [True, False])
@pytest.mark.parametrize(
    ("scenario", "answer"), [(send, echo), (stream, chunks), (stream, chunks_then_whole)]
)
def test_each_right_reply_counts_once(scenario, answer, keep_alive):
    with serve(answer, keep_alive=keep_alive) as (address, texts):
        latencies = Generator(address, scenario.exchange).run(connections=3, seconds=0.1)
    assert len(latencies) == len(texts) == len(set(texts)) >= 3


@pytest.mark.parametrize(
    ("answer", "faults", "complaint"),
    [
        (lambda text: echo("a stock answer"), {}, "got back"),
        (lambda text: echo(text, {"state": "TASK_STATE_WORKING"}), {}, "ended in .*WORKING"),
        (lambda text: {"message": artifact(text)}, {}, "not a task"),
        (lambda text: None, {}, "not a result"),
        (echo, {"id_offset": 1}, "request 1 got the reply to request 2"),
        (echo, {"status": 503}, "HTTP 503"),
        (echo, {"cut_short": True}, "closed a connection"),
    ],
)
def test_a_wrong_reply_fails_the_round(answer, faults, complaint):
    with serve(answer, **faults) as (address, _), pytest.raises(RoundFailed, match=complaint):
        Generator(address, send.exchange).run(connections=1, seconds=0.1)


@pytest.mark.parametrize(
    ("spoil", "complaint"),
    [
        (lambda e: e[:50] + e[51:], "200 chunks came in 199 updates"),
        (lambda e: e[:51] + e[50:], "update 50 should say"),
        (lambda e: [*e[:50], e[51], e[50], *e[52:]], "update 49 should say"),
        (lambda e: [*e[:2], update("1.1 ", append=False), *e[3:]], "update 1 does not add up"),
        (lambda e: [*e[:-1], update("1.0 ", append=False), e[-1]], "update 200 should say"),
        (lambda e: e[1:], "start with its task"),
        (lambda e: e[:-1], "end with a status"),
        (lambda e: [*e[:-1], {"statusUpdate": {"status": {"state": "FAILED"}}}], "ended in FAILED"),
        (lambda e: e[0], "not an event stream"),
    ],
)
def test_a_wrong_stream_fails_the_round(spoil, complaint):
    with (
        serve(lambda text: spoil(chunks(text))) as (address, _),
        pytest.raises(RoundFailed, match=complaint),
    ):
        Generator(address, stream.exchange).run(connections=1, seconds=0.1)
