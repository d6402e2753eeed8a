"""The slow steps of seeing an instance out: its handler, its jobs, its children, `on_stop`."""

import logging
from typing import TYPE_CHECKING

from .errands import Job

if TYPE_CHECKING:
    from .cell import Cell

log = logging.getLogger(__name__)

_LAST_WORDS = 1.0
"""Seconds past the shutdown deadline in which `on_stop` hooks may still run."""


async def stop(cell: "Cell", drain: bool) -> None:
    """Take a closed cell to its end."""

    def has_mail_to_handle() -> bool:
        return cell.phase == "retiring" or (cell.scheduled and cell.is_live())

    with cell.supervisor.host.stop_step():
        await cell.wait_until(lambda: not has_mail_to_handle())
    if cell.is_live() or cell.phase == "retiring":
        cell.interrupt("stopping", None)
    await wind_down(cell, drain_children=drain and cell.cause is None)
    cell.finish()


async def wind_down(cell: "Cell", *, drain_children: bool = False) -> None:
    """See an interrupted instance out, or wait for whoever is doing so. Queued mail stays."""
    if not cell.winding_down:
        cell.winding_down = True
        # In a task of its own, so that each `on_stop` has its own context variables.
        cell.dispatcher.start_soon(_see_out, cell, drain_children)
    await cell.wait_until(lambda: not cell.winding_down)


async def _see_out(cell: "Cell", drain_children: bool) -> None:
    await cell.wait_until(lambda: cell.worker is None)
    if cell.cause is not None:
        cell.fail_begun(cell.begun())  # After a clean stop, `on_stop` may still answer them.
    await _wait_for_jobs(cell)
    if cell.children is not None:
        if drain_children:
            # A child that waits for an answer from here would never get through its own mail.
            awaited = {reply for child in cell.children.actors() for reply in child.waiting_for}
            cell.fail_begun([letter for letter in cell.begun() if letter[1] in awaited])
            cell.refuse_queued()
        await cell.children.stop_members(drain=drain_children)
    if cell.actor is not None:
        try:
            with cell.supervisor.host.stop_step(grace=_LAST_WORDS):
                await cell.actor.on_stop()
        except Exception:
            log.exception("on_stop failed", extra={"actor": cell.path})
        await _wait_for_jobs(cell)
    cell.fail_begun(cell.begun())
    cell.actor = cell.children = None
    cell.winding_down = False
    cell.note_progress()


async def _wait_for_jobs(cell: "Cell") -> None:
    await cell.wait_until(lambda: not any(isinstance(item, Job) for item in cell.work))
