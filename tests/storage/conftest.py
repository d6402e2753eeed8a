from contextlib import AsyncExitStack

import pytest

from tercet.actors.storage.memory import MemoryStore
from tercet.runtime.sqlite import open_sqlite_store


class Stores:
    """One store, and the one that the next process would open."""

    def __init__(self, kind, folder, stack):
        self._kind, self._folder, self._stack = kind, folder, stack
        self.store = None

    async def restart(self):
        if self._kind == "memory":
            self.store = self.store.reopen() if self.store else MemoryStore()
        else:
            await self._stack.aclose()
            self.store = await self._stack.enter_async_context(open_sqlite_store(self._folder))
        return self.store


@pytest.fixture(params=["memory", "sqlite"])
async def stores(request, tmp_path):
    async with AsyncExitStack() as stack:
        stores = Stores(request.param, tmp_path, stack)
        await stores.restart()
        yield stores


@pytest.fixture
def store(stores):
    return stores.store
