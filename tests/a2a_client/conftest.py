from contextlib import ExitStack
from functools import cache

import pytest

from support.a2a_servers import official_server


@pytest.fixture(scope="package")
def official():
    """`official(version)` is the URL of a server on that SDK, which is slow to start."""
    with ExitStack() as stack:
        yield cache(lambda version: stack.enter_context(official_server(version)))
