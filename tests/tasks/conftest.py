"""These tests run in virtual time, through the embedding interface, on the in-memory store."""

import pytest

from support.agents import puppet
from tercet.actors.testing import MemoryStore, virtual_clock
from tercet.runtime import Settings, open_runtime


@pytest.fixture
def store():
    return MemoryStore()


@pytest.fixture
def run(store):
    def run(agent=puppet, *, store=store, models=None, **settings):
        return open_runtime(
            Settings(**settings), agent=agent, models=models, store=store, clock=virtual_clock()
        )

    return run


@pytest.fixture
async def runtime(run):
    async with run() as runtime:
        yield runtime
