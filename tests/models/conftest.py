from contextlib import asynccontextmanager

import pytest

from support.model_server import ModelServer
from tercet.transports.models import ProviderSettings, open_models, resolve_providers


@pytest.fixture
def server():
    with ModelServer() as server:
        yield server


@pytest.fixture
def connect(server):
    """Opens a model whose provider is the loopback server, with short waits between attempts."""

    @asynccontextmanager
    async def connect(name="deepseek/deepseek-v4-pro", **settings):
        defaults = {"base_url": server.base_url, "api_key": server.api_key, "retry_delay": 0.001}
        configured = {name.partition("/")[0]: ProviderSettings(**defaults | settings)}
        async with open_models(resolve_providers(configured, {}), name) as models:
            yield models.get()

    return connect


class Heard(list):
    async def __call__(self, event):
        self.append(event)

    def of(self, kind):
        return [event for event in self if isinstance(event, kind)]

    def joined(self, kind):
        return "".join(event.text for event in self.of(kind))


@pytest.fixture
def heard():
    """A listener that keeps its events."""
    return Heard()
