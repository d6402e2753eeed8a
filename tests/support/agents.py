"""An agent that does what its message says: `COMMAND ARGUMENT`. Anything else is echoed."""

import time
from pathlib import Path

import trio

from tercet.actors import DataPart, FilePart


async def puppet(turn):
    command, _, argument = turn.text.partition(" ")
    match command:
        case "chunks":
            for number in range(int(argument)):
                await turn.say(f"{number} ")
        case "drip":
            for number in range(int(argument)):
                await turn.say(f"{number} ")
                await trio.sleep(0.02)
        case "sleep":
            await trio.sleep(float(argument))
            await turn.say("slept")
        case "hang":
            await turn.say("hanging")
            await trio.sleep_forever()
        case "stuck":
            await turn.say("stuck")
            await trio.to_thread.run_sync(time.sleep, 600)
        case "flood":
            while True:
                await turn.say("x" * 65536)
                await trio.sleep(0.005)
        case "until":
            await turn.say("before ")
            while not Path(argument).exists():
                await trio.sleep(0.01)
            await turn.say("after")
        case "ask":
            await turn.require_input(argument)
        case "say-and-ask":
            await turn.say("one ")
            await turn.say("two ")
            await turn.require_input(argument)
        case "auth":
            await turn.require_auth(argument)
        case "reject":
            await turn.reject(argument)
        case "raise":
            raise ValueError(argument)
        case "respond":
            await turn.respond(argument)
        case "status":
            await turn.status(argument)
            await turn.say("done")
        case "artifacts":
            await turn.artifact("a.bin", FilePart(b"\x00\xff", media_type="x/y", name="a.bin"))
            await turn.artifact("facts", DataPart({"n": 1}))
            await turn.say("see attached")
        case "history":
            await turn.say("|".join(f"{m.role}:{m.text}" for m in turn.history))
        case "count":
            turn.state["count"] = turn.state.get("count", 0) + 1
            await turn.say(str(turn.state["count"]))
        case "who":
            await turn.say(f"{turn.caller} {turn.metadata}")
        case _:
            await turn.say(turn.text)
