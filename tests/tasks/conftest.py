"""These tests run in virtual time, through the embedding interface, on the in-memory store."""

import pytest
import trio

from support.agents import puppet
from tercet.actors.clock import Clock
from tercet.actors.storage.memory import MemoryStore
from tercet.runtime import Settings, open_runtime


@pytest.fixture
def store():
    return MemoryStore()


@pytest.fixture
def run(store):
    def run(agent=puppet, *, store=store, models=None, **settings):
        clock = Clock(lambda: 1_800_000_000 + trio.current_time())
        return open_runtime(
            Settings(**settings), agent=agent, models=models, store=store, clock=clock
        )

    return run


@pytest.fixture
async def runtime(run):
    async with run() as runtime:
        yield runtime
