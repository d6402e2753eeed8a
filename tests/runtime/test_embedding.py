import subprocess
import sys

import httpx2
import pytest
import trio
from hypercorn import Config
from hypercorn.middleware import DispatcherMiddleware
from hypercorn.trio import serve

from support.a2a import Client, outline
from support.agents import puppet
from support.process import clean_environment
from tercet.runtime import Settings, open_runtime

QUIET_GUEST = """
import logging, signal, sys, trio
from tercet.runtime import Settings, open_runtime

def audit(event, arguments):
    assert event != "socket.bind", arguments
    assert event != "open" or not str(arguments[0]).endswith((".toml", ".env")), arguments

def process():
    handlers = signal.getsignal(signal.SIGTERM), signal.getsignal(signal.SIGINT)
    return handlers, list(logging.root.handlers), logging.root.level, "structlog" in sys.modules

async def shout(turn):
    await turn.say(turn.text.upper())

async def main():
    before = process()
    sys.addaudithook(audit)
    async with open_runtime(Settings(), agent=shout) as runtime:
        print((await runtime.send("hi")).text)
        assert process() == before

trio.run(main)
"""


def test_an_embedded_runtime_leaves_the_process_and_the_disk_alone(tmp_path):
    (tmp_path / "tercet.toml").write_text("broken =")
    done = subprocess.run(
        [sys.executable, "-c", QUIET_GUEST],
        cwd=tmp_path,
        env=clean_environment(tmp_path),
        capture_output=True,
        text=True,
    )
    assert (done.stdout, done.stderr) == ("HI\n", "")
    assert [path.name for path in tmp_path.iterdir()] == ["tercet.toml"]


async def test_a_state_folder_makes_it_durable(tmp_path):
    for count in "12":
        async with open_runtime(Settings(state_dir=tmp_path), agent=puppet) as runtime:
            assert (await runtime.send("count", context_id="c")).text == count


def dispatcher(app):
    mounted = DispatcherMiddleware({"/agents/one": app})

    async def site(scope, receive, send):
        if scope["type"] != "http":
            raise NotImplementedError("no lifespan")
        await mounted(scope, receive, send)

    return site


def stripper(app):
    async def site(scope, receive, send):
        await app({**scope, "path": scope["path"].removeprefix("/agents/one")}, receive, send)

    return site


@pytest.mark.parametrize("mount", [dispatcher, stripper])
async def test_the_app_works_under_a_prefix_in_another_site(mount):
    config = Config.from_mapping(bind=["127.0.0.1:0"], errorlog=None)
    async with open_runtime(agent=puppet) as runtime, trio.open_nursery() as nursery:
        (address,) = await nursery.start(serve, mount(runtime.app), config)
        async with httpx2.AsyncClient(base_url=f"{address}/agents/one", trust_env=False) as http:
            card = (await http.get("/.well-known/agent-card.json")).json()
            assert card["url"] == f"{address}/agents/one/"
            assert outline(await Client(http).stream("hi"))[-2:] == ["=hi.", "completed"]
        nursery.cancel_scope.cancel()
