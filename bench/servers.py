"""The A2A servers as contenders. Each is one process on loopback, running an agent by name.

An agent is a function in `agents.py`, and one of the same name in each rival's server.
"""

import json
import os
import shutil
import socket
import subprocess
import sys
import sysconfig
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from http.client import HTTPConnection
from pathlib import Path

from bench.generator import Exchange, Generator
from bench.harness import CHECKOUT, TERCET, Contender, NotInstalled, package_version, tercet_version
from bench.measure import STALL_SECONDS, Load, Meter, RoundFailed, Sample

HOST = "127.0.0.1"
AGENTS = CHECKOUT / "bench" / "agents.py"
RIVALS = CHECKOUT / "bench" / "rivals"
JS_SDK = "@a2a-js/sdk"
_TRACING = "OTEL_INSTRUMENTATION_A2A_SDK_ENABLED"

Command = Callable[[str, int, Path], list[str]]  # from an agent, a port and an empty folder


def a2a_servers(agent: str, exchange: Callable[[int], Exchange]) -> list[Contender]:
    """Every server running `agent`, under a load of the requests that `exchange` makes."""

    def measure(command: Command, load: Load, folder: Path) -> Sample:
        port = free_port()
        with serving(command(agent, port, folder), port, folder) as pid:
            generator = Generator((HOST, port), exchange)
            generator.run(load.concurrency, load.warmup_seconds)
            meter = Meter(pid)
            latencies = generator.run(load.concurrency, load.seconds)
            return meter.sample(len(latencies), latencies)

    sdk_version = partial(package_version, "a2a-sdk")
    return [
        Contender(TERCET, tercet_version, partial(measure, _tercet)),
        Contender("a2a-sdk", sdk_version, partial(measure, partial(_python_sdk, "default"))),
        Contender("a2a-sdk-stock", sdk_version, partial(measure, _stock_python_sdk)),
        Contender("a2a-sdk-legacy", sdk_version, partial(measure, partial(_python_sdk, "legacy"))),
        Contender(JS_SDK, _js_sdk_version, partial(measure, _js_sdk)),
    ]


def tercet_serve(port: int, folder: Path) -> list[str]:
    program = Path(sysconfig.get_path("scripts"), "tercet")
    return [str(program), "serve", "--port", str(port), "--state-dir", str(folder / "db")]


def _tercet(agent: str, port: int, folder: Path) -> list[str]:
    choice = ["--mode", "echo"] if agent == "echo" else ["--agent", f"{AGENTS}:{agent}"]
    return [*tercet_serve(port, folder), *choice]


def _python_sdk(handler: str, agent: str, port: int, folder: Path) -> list[str]:
    return [sys.executable, str(RIVALS / "a2a_sdk_server.py"), handler, agent, str(port)]


def _stock_python_sdk(agent: str, port: int, folder: Path) -> list[str]:
    """With its tracing left on, as it is unless a user knows of the switch."""
    return ["env", "-u", _TRACING, *_python_sdk("default", agent, port, folder)]


def _js_sdk(agent: str, port: int, folder: Path) -> list[str]:
    return ["node", str(RIVALS / "a2a_js_server.js"), agent, str(port)]


def _js_sdk_version() -> str:
    manifest = RIVALS / "node_modules" / JS_SDK / "package.json"
    if not shutil.which("node"):
        raise NotInstalled("Node.js is not installed")
    if not manifest.exists():
        raise NotInstalled(f"{JS_SDK} is not installed; `make bench` installs it")
    return str(json.loads(manifest.read_bytes())["version"])


def _environment(folder: Path) -> dict[str, str]:
    """Keeps the user's own settings from Tercet, and puts the rivals in production mode."""
    inherited = {key: value for key, value in os.environ.items() if not key.startswith("TERCET_")}
    return inherited | {
        "XDG_CONFIG_HOME": str(folder),
        "NODE_ENV": "production",
        _TRACING: "false",
    }


def free_port() -> int:
    with socket.create_server((HOST, 0)) as listener:
        return int(listener.getsockname()[1])


def _answers_ready(port: int) -> bool:
    with closing(HTTPConnection(HOST, port, timeout=1)) as connection:
        try:
            connection.request("GET", "/readyz")
            return connection.getresponse().status == 200
        except OSError:
            return False


@contextmanager
def serving(
    command: list[str], port: int, folder: Path, is_ready: Callable[[int], bool] = _answers_ready
) -> Iterator[int]:
    log = folder / "log"
    with log.open("wb") as output:
        process = subprocess.Popen(
            command, cwd=folder, env=_environment(folder), stdout=output, stderr=output
        )
    try:
        deadline = time.monotonic() + STALL_SECONDS
        while not is_ready(port):
            if process.poll() is not None or time.monotonic() > deadline:
                raise RoundFailed("the server did not start")
            time.sleep(0.05)
        yield process.pid
    except RoundFailed as error:
        last_words = log.read_text(errors="replace")[-2000:]
        raise RoundFailed(f"{error}\n{last_words}".strip()) from error
    finally:
        process.kill()
        process.wait()
