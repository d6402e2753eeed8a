"""From an editor's cancel to the prompt's answer, while the model streams without end."""

import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from pathlib import Path

from msgspec.structs import replace

from bench.harness import TERCET, Contender, Scenario, tercet_version
from bench.measure import Load, Meter, RoundFailed, Sample
from bench.model import serving_model
from bench.scenarios.editor import TERCET_ACP, Editor, editing
from bench.servers import HOST

_HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nConnection: close\r\n\r\n"
_WORD = b'data: {"choices": [{"delta": {"content": "word "}}]}\n\n'
_SECONDS_A_WORD = 0.001
_CHUNKS_BEFORE_CANCEL = 5


class _EndlessModel(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        with suppress(ConnectionError):
            self.wfile.write(_HEAD)
            while True:
                self.wfile.write(_WORD)
                time.sleep(_SECONDS_A_WORD)


def measure(load: Load, folder: Path) -> Sample:
    with (
        serving_model(HOST, _EndlessModel) as url,
        editing(TERCET_ACP, folder, load.warmup_seconds + load.seconds, url) as editor,
    ):
        editor.call("initialize", protocolVersion=1)
        _cancel_repeatedly(editor, folder, load.warmup_seconds)
        meter = Meter(editor.pid)
        latencies = _cancel_repeatedly(editor, folder, load.seconds)
        sample = meter.sample(len(latencies), latencies)
    # The meter saw the prompts too.
    return replace(sample, per_second=len(latencies) / sum(latencies), cpu_us=None)


def _cancel_repeatedly(editor: Editor, folder: Path, seconds: float) -> list[float]:
    session = editor.call("session/new", cwd=str(folder), mcpServers=[])["sessionId"]
    latencies: list[float] = []
    deadline = time.monotonic() + seconds
    while not latencies or time.monotonic() < deadline:
        editor.request("session/prompt", sessionId=session, prompt=[{"type": "text", "text": "Go"}])
        chunks = 0
        while chunks < _CHUNKS_BEFORE_CANCEL:
            update = editor.receive().get("params", {}).get("update", {})
            chunks += update.get("sessionUpdate") == "agent_message_chunk"
        began = time.perf_counter()
        editor.send(method="session/cancel", params={"sessionId": session})
        result = editor.result()
        latencies.append(time.perf_counter() - began)
        if result["stopReason"] != "cancelled":
            raise RoundFailed(f"a cancelled prompt ended as {result['stopReason']}")
    return latencies


SCENARIO = Scenario(
    name="acp-cancel",
    title="From an editor's cancel to the settled prompt, while the model streams",
    load=Load(concurrency=1, warmup_seconds=1, seconds=8),
    contenders=[Contender(TERCET, tercet_version, measure)],
)
