"""Most of these run the built-in agent on a scripted model, in virtual time."""

from contextlib import asynccontextmanager

import pytest

from tercet.actors.testing import MemoryStore, virtual_clock
from tercet.runtime import Settings, open_runtime


@pytest.fixture
def store():
    return MemoryStore(durable=True)


@pytest.fixture
def run(store, tmp_path):
    """Each use after the first is a restart on the same store."""
    stores = []

    @asynccontextmanager
    async def run(model, *tools, **settings):
        stores.append(stores[-1].reopen() if stores else store)
        settings = Settings(workspace=tmp_path, shutdown_timeout=0, **settings)
        options = {"models": model, "store": stores[-1], "clock": virtual_clock()}
        async with open_runtime(settings, tools=tools, **options) as runtime:
            yield runtime

    return run
