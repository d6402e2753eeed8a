from functools import partial

import pytest

from support.a2a import open_site
from tercet.runtime import Settings


@pytest.fixture(params=["h11", "hypercorn"])
def site(request):
    """Opens a server on either listener: `site(server={…}, version=…, agent=…, **settings)`."""

    def site(server=(), *, version="1.0", options=(), **settings):
        server = {"http2": request.param == "hypercorn", **dict(server)}
        opener = partial(open_site, version=version, **dict(options))
        return opener(Settings(server=server, **settings))

    return site


@pytest.fixture(params=["1.0", "0.3"])
def version(request):
    return request.param


@pytest.fixture
async def client(site, version):
    async with site(version=version) as client:
        yield client


@pytest.fixture
async def v1(site):
    async with site() as client:
        yield client
