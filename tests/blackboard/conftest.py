import socket
import subprocess
from contextlib import asynccontextmanager

import pytest
import trio

from support.a2a import open_site
from support.listener_site import wait_until
from support.process import TERCET, clean_environment, running_server
from tercet.actors.board.boards import LocalBoard
from tercet.runtime import Settings


@pytest.fixture(params=["h11", "hypercorn"])
def site(request):
    """Opens a server in this process, on either listener: `site(server={…}, **settings)`."""

    @asynccontextmanager
    async def site(server=(), *, options=(), **settings):
        server = {"http2": request.param == "hypercorn", **dict(server)}
        with trio.fail_after(30):
            async with open_site(Settings(server=server, **settings), **dict(options)) as client:
                yield client

    return site


@pytest.fixture
def waiting(monkeypatch):
    """`await waiting(n)` returns once the boards of this process hold exactly n waits."""
    held, perform = [], LocalBoard.perform

    async def counted(self, operation):
        held.append(operation.verb in ("await", "follow"))
        try:
            return await perform(self, operation)
        finally:
            held.remove(operation.verb in ("await", "follow"))

    monkeypatch.setattr(LocalBoard, "perform", counted)
    return lambda count: wait_until(lambda: sum(held) == count)


@pytest.fixture
def dead_url():
    """A port that this test holds, and on which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """One real process for a module, whose token is `sesame`."""
    folder = tmp_path_factory.mktemp("server")
    (folder / "tercet.toml").write_text("[board]\nmax_bytes = 200_000\n")
    env = {"TERCET_TOKEN": "sesame", "DEEPSEEK_BASE_URL": "http://127.0.0.1:9"}
    with running_server(folder, ["--mode", "echo"], env) as server:
        yield server


@pytest.fixture
def start(tmp_path, server):
    """Starts `tercet ARGUMENTS` in an empty folder, pointed at `server`. None unsets a variable."""
    started = []

    def start(*arguments, env=(), **pipes):
        env = {"TERCET_URL": server.url, "TERCET_TOKEN": "sesame", **dict(env)}
        env = {name: value for name, value in env.items() if value is not None}
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE) | pipes
        env = clean_environment(tmp_path, **env)
        started.append(subprocess.Popen([TERCET, *arguments], cwd=tmp_path, env=env, **pipes))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()
