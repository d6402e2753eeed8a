"""What the scenarios of `tercet acp` share: its process, driven as an editor drives it."""

import json
import os
import subprocess
import sysconfig
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

from bench.measure import STALL_SECONDS, RoundFailed
from bench.servers import HOST

TERCET_ACP = [str(Path(sysconfig.get_path("scripts"), "tercet")), "acp"]


class Editor:
    def __init__(self, process: subprocess.Popen[bytes]) -> None:
        assert process.stdin and process.stdout
        self.pid = process.pid
        self._input, self._output = process.stdin, process.stdout
        self._ids = count(1)

    def send(self, **message: object) -> None:
        self._input.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
        self._input.flush()

    def request(self, method: str, **params: object) -> None:
        self.send(id=next(self._ids), method=method, params=params)

    def receive(self) -> Any:
        if not (line := self._output.readline()):
            raise RoundFailed("the agent ended or stalled")
        if "error" in (frame := json.loads(line)):
            raise RoundFailed(f"the agent failed: {frame['error']}")
        return frame

    def result(self) -> Any:
        while "result" not in (frame := self.receive()):
            pass
        return frame["result"]

    def call(self, method: str, **params: object) -> Any:
        self.request(method, **params)
        return self.result()


@contextmanager
def editing(
    command: list[str], folder: Path, seconds: float = 0, model_url: str = f"http://{HOST}:9"
) -> Iterator[Editor]:
    """With default settings and compiled modules, as after an install, for about `seconds`."""
    unwanted = ("TERCET_", "XDG_", "PYTHONDONTWRITEBYTECODE")
    env = {name: value for name, value in os.environ.items() if not name.startswith(unwanted)}
    env |= {"HOME": str(folder), "DEEPSEEK_API_KEY": "sk-bench", "DEEPSEEK_BASE_URL": model_url}
    pipe = subprocess.PIPE
    with subprocess.Popen(command, cwd=folder, env=env, stdin=pipe, stdout=pipe) as process:
        patience = threading.Timer(seconds + STALL_SECONDS, process.kill)
        patience.start()
        try:
            yield Editor(process)
        finally:
            patience.cancel()
            process.kill()
