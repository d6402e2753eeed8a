"""A nursery for `open_*` context managers, whose users should not see it."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import trio


@asynccontextmanager
async def open_plain_nursery() -> AsyncIterator[trio.Nursery]:
    """Like `trio.open_nursery`, but a lone exception leaves as itself and not in a group."""
    try:
        async with trio.open_nursery() as nursery:
            yield nursery
        return
    except BaseExceptionGroup as group:
        if len(group.exceptions) > 1:
            raise
        (error,) = group.exceptions
    raise error  # Outside the `except`, so that the group does not become its context.
