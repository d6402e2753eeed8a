"""The agents that Tercet runs, besides its own, and a tool."""

import time

from tercet.actors import Turn


async def chunks(turn: Turn) -> None:
    """To "3 tag", says "tag.0 ", "tag.1 " and "tag.2 "."""
    count, tag = turn.text.split()
    for index in range(int(count)):
        await turn.say(f"{tag}.{index} ")


async def stamp(sent: float) -> str:
    """Not read-only, so a call is stored before it runs, and again after."""
    return f"sent {sent!r} ran {time.monotonic()!r}"
