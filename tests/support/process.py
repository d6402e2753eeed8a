"""The real `tercet serve`, as a subprocess."""

import os
import re
import signal
import subprocess
import sys
import time
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

import httpx2
import pytest

from support.a2a import Client

TERCET = str(Path(sys.executable).with_name("tercet"))
PUPPET = f"{Path(__file__).with_name('agents.py')}:puppet"


def clean_environment(home, **extra):
    kept = {k: v for k, v in os.environ.items() if not k.startswith("XDG_")}
    return {**kept, "HOME": str(home), **extra}


def eventually(check, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := check()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return result


class Server:
    def __init__(self, folder, arguments, env, command=TERCET):
        self._log = folder / f"server-{time.monotonic_ns()}.log"
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                [command, "serve", "--port", "0", "--state-dir", folder / "state", *arguments],
                cwd=folder,
                env=clean_environment(folder, **env),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def wait_until_up(self):
        def address():
            assert self.process.poll() is None, self.output
            return re.search(r"serving (\S+)/ ", self.output)

        self.url = eventually(address)[1]

    @property
    def output(self):
        return self._log.read_text()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self, number=signal.SIGTERM):
        self.process.send_signal(number)
        return self.process.wait(30)

    @asynccontextmanager
    async def client(self, version="1.0", token=None):
        async with httpx2.AsyncClient(
            base_url=self.url, timeout=30, trust_env=False, verify=False
        ) as http:
            yield Client(http, version, token)


@contextmanager
def running_server(folder, arguments, env):
    server = Server(folder, arguments, env)
    try:
        server.wait_until_up()
        yield server
    finally:
        server.kill()


@pytest.fixture(name="serve")
def serve_fixture(tmp_path):
    """`serve(*arguments, model=…, config=…)` starts a server. All of a test's share one state."""
    servers = []

    def serve(*arguments, model=None, config=None, env=(), wait=True, **options):
        env = dict(env)
        if model is not None:
            env |= {"DEEPSEEK_BASE_URL": model.base_url, "DEEPSEEK_API_KEY": model.api_key}
        if config is not None:
            (tmp_path / "tercet.toml").write_text(config)
        servers.append(Server(tmp_path, arguments, env, **options))
        if wait:
            servers[-1].wait_until_up()
        return servers[-1]

    yield serve
    for server in servers:
        server.kill()
