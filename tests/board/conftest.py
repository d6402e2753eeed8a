"""These tests run in virtual time, through the embedding interface, on the in-memory store."""

import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from tercet.actors.board.rules import BoardLimits
from tercet.actors.testing import MemoryStore, virtual_clock
from tercet.runtime import Settings, open_runtime


@pytest.fixture
def store():
    return MemoryStore(durable=True)


@pytest.fixture
def run(store):
    def run(store=store, **limits):
        settings = Settings(mode="echo", board=BoardLimits(**limits))
        return open_runtime(settings, store=store, clock=virtual_clock())

    return run


@pytest.fixture
async def runtime(run):
    async with run() as runtime:
        yield runtime


@pytest.fixture
def board(runtime):
    return runtime.board(author="ann")


class Pending:
    """A call under way. `outcome` is None, and then its result or its exception."""

    def __init__(self):
        self.outcome = None
        self.scope = trio.CancelScope()

    async def run(self, call):
        with self.scope:
            try:
                self.outcome = await call
            except Exception as error:
                self.outcome = error


@pytest.fixture
def begin(nursery):
    """Starts a call, and lets it get as far as it can without time passing."""

    async def begin(call):
        pending = Pending()
        nursery.start_soon(pending.run, call)
        await wait_all_tasks_blocked()
        return pending

    return begin
