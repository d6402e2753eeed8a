import pytest
import trio
from trio.testing import MockClock

from tercet.actors import open_system


def run_in_virtual_time(function, clock=None, **options):
    return trio.run(function, clock=clock or MockClock(autojump_threshold=0), **options)


def pytest_itemcollected(item):
    # pytest-trio uses a clock that the test itself names, but not one that its fixtures name.
    if "autojump_clock" in item.fixturenames:
        item.add_marker(pytest.mark.trio(run=run_in_virtual_time))


@pytest.fixture
async def system(autojump_clock):
    async with open_system() as system:
        yield system


@pytest.fixture
def log():
    return []
