"""The puppet, with the tricks that a command line has to cope with."""

from pathlib import Path

import trio

from support.agents import puppet
from tercet.actors import DataPart, FilePart
from tercet.actors.activity import Delegated, Notice, Thought, ToolUpdate

NASTY = "a\x1b]0;title\x07\x1b[2J\x9b31m\rb\u202e[bold]c"


async def performer(turn):
    command, _, argument = turn.text.partition(" ")
    match command:
        case "work":
            for piece in "Let me ", "think.":
                await turn.emit(Thought(piece))
            await turn.say("Looking.")
            for status in "pending", "running", "completed":
                await turn.emit(ToolUpdate("1", "grep", status, "Search for cats"))
            inner = ToolUpdate("1", "shell", "failed", "Run make")
            await turn.emit(Delegated("helper", "t", activity=inner))
            await trio.sleep(float(argument or 0))
            await turn.say("Found it.")
        case "retry":
            await turn.say("Kept. ")
            await turn.say("Wrong")
            await turn.emit(Notice("Trying again.", retry=True))
            await turn.restate("Kept. ")
            await turn.say("Right")
        case "nasty":
            await turn.emit(Thought(NASTY))
            await turn.status(NASTY)
            await turn.say(NASTY)
            await turn.artifact(NASTY, FilePart(url=NASTY))
            await turn.fail(NASTY)
        case "files":
            for name in "../../up.txt", "/etc/abs", ".bashrc", "taken.txt", "link.txt", "é" * 300:
                await turn.artifact(name, FilePart(b"theirs", name=name, media_type="x/y"))
            await turn.artifact("facts", DataPart({"n": 1}))
            await turn.artifact("notes", "some text")
            await turn.say("see attached")
        case "parts":
            for part in turn.message.parts[1:]:
                await turn.say(f"{part.name} {part.media_type} {part.content!r};")
        case "only-artifact":
            await turn.artifact("essay", "one ", append=True)
            await turn.artifact("essay", "two", append=True, last=True)
        case "only-status":
            await turn.complete("last word")
        case "stubborn":
            await turn.say("stubborn")
            with trio.CancelScope(shield=True):
                while not Path(argument).exists():
                    await trio.sleep(0.01)
        case _:
            await puppet(turn)
