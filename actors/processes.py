"""Ending a child process, with all that it started."""

import os
import signal

import trio


async def end_group(process: trio.Process, grace_seconds: float) -> None:
    """SIGTERM, and SIGKILL for what is left after the grace. The process leads its own group."""
    # Shielded, because a cancelled call is just when this must happen.
    with trio.move_on_after(grace_seconds, shield=True) as grace:
        alive = _signal_group(process, signal.SIGTERM)
        while alive:
            await trio.sleep(0.01)
            process.poll()  # Until it is reaped, the leader counts as a member.
            alive = _signal_group(process, 0)
    if grace.cancelled_caught:
        _signal_group(process, signal.SIGKILL)
    with trio.move_on_after(grace_seconds, shield=True):
        await process.wait()


def _signal_group(process: trio.Process, number: int) -> bool:
    """Whether anyone was there to get the signal."""
    try:
        os.killpg(process.pid, number)
    except (ProcessLookupError, PermissionError):
        return False
    return True
