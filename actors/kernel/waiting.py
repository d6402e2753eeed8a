"""Waiting for a reply, and refusing a wait that could never end.

A handler that waits on another actor is an edge in a graph. The edge that would close a circle
is refused. Jobs and deferred replies make no edges, because they leave a mailbox moving.
An actor that waits for its turn in a joint restart has an edge to the sibling ahead of it.
"""

from typing import TYPE_CHECKING, Any, TypeVar

from trio.lowlevel import wait_task_rescheduled

from .dispatcher import handler_of
from .errors import AskCycle
from .request import Reply

if TYPE_CHECKING:
    from .cell import Cell

R = TypeVar("R")


def check_for_cycle(reply: Reply[Any]) -> "Cell | None":
    """The actor whose handler is about to wait for `reply`, if any. Raises `AskCycle`."""
    assert reply._asker is not None
    handler = handler_of(reply._asker)
    if handler is not None and (route := _route(reply._cell, handler)):
        raise AskCycle([cell.path for cell in (handler, *route)], reply._message)
    return handler


async def wait_for(reply: Reply[R], handler: "Cell | None") -> R:
    if handler is None:
        await wait_task_rescheduled(reply._withdraw)
    else:
        handler.waiting_for[reply] = None
        try:
            await wait_task_rescheduled(reply._withdraw)
        finally:
            del handler.waiting_for[reply]
    if reply._error is not None:
        raise reply._error
    return reply._value


def _holding_up(cell: "Cell") -> "list[Cell]":
    elder = None if cell.closed else cell.starts_after
    while elder is not None and elder.closed:  # The restart skips it.
        elder = elder.starts_after
    if elder is not None and elder.phase != "running":
        return [elder]
    return [reply._cell for reply in cell.waiting_for if reply.awaited and not reply._deferred]


def _route(start: "Cell", goal: "Cell") -> "list[Cell] | None":
    came_from: dict[Cell, Cell | None] = {start: None}
    frontier = [start]
    while frontier and goal not in came_from:
        cell = frontier.pop()
        for other in _holding_up(cell):
            if other not in came_from:
                came_from[other] = cell
                frontier.append(other)
    if goal not in came_from:
        return None
    route = [goal]
    while (previous := came_from[route[-1]]) is not None:
        route.append(previous)
    return route[::-1]
