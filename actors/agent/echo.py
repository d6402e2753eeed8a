"""An agent for trying things out without a model."""

from ..content import TextPart
from ..sessions.turn import Turn


async def echo(turn: Turn) -> None:
    """Says the text back, and returns files and data as an artifact."""
    others = [part for part in turn.parts if not isinstance(part, TextPart)]
    if len(others) < len(turn.parts):
        await turn.say(turn.text)
    if others:
        await turn.artifact("attachments", *others)
