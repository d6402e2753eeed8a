"""Two Tercet processes: one delegates to the other, relays its question, and cancels it.

    python examples/delegation.py

The restaurant is a plain agent function behind `tercet serve`. The concierge, in this process, is
the built-in agent with the restaurant as a peer. Its model is scripted, so it needs no key. To let
a real model decide, leave out `models=` and set DEEPSEEK_API_KEY.
"""

import json
import re
import secrets
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from os import environ
from pathlib import Path
from tempfile import TemporaryDirectory

import trio

from tercet.actors import Turn
from tercet.actors.activity import ToolOutput
from tercet.actors.model import Prompt, ToolMessage
from tercet.actors.testing import Answer, ScriptedModel, call
from tercet.runtime import Settings, open_runtime
from tercet.transports.a2a import open_client


async def restaurant(turn: Turn) -> None:
    if turn.text.isdigit():
        await turn.say(f"Booked a table for {turn.text}.")
    elif "tonight" in turn.text:
        await turn.status("On the waiting list.")
        await trio.sleep_forever()
    else:
        await turn.require_input("For how many?")


async def concierge(prompt: Prompt) -> Answer:
    """What a model would do."""
    match [message.text for message in prompt.messages if isinstance(message, ToolMessage)]:
        case []:
            return call("a2a_send", target="restaurant", content=prompt.messages[0].text)
        case [asked]:
            return call("ask_user", question=json.loads(asked)["message"])
        case [asked, answer]:
            task_id = json.loads(asked)["task_id"]
            return call("a2a_send", target="restaurant", content=answer, task_id=task_id)
        case results:
            return str(json.loads(results[-1])["reply"])


@contextmanager
def serving_the_restaurant(token: str) -> Iterator[str]:
    tercet, agent = (
        Path(sys.executable).with_name("tercet"),
        f"{Path(__file__).resolve()}:restaurant",
    )
    with (
        TemporaryDirectory() as folder,
        subprocess.Popen(
            [tercet, "serve", "--agent", agent, "--port", "0", "--state-dir", folder],
            cwd=folder,
            env={**environ, "TERCET_TOKEN": token},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        ) as server,
    ):
        try:
            yield next(
                m[1] for line in server.stdout or () if (m := re.search(r"serving (\S+)", line))
            )
        finally:
            server.terminate()


async def main(url: str, token: str) -> None:
    settings = Settings(peers={"restaurant": {"url": url, "token": token}})
    async with open_runtime(settings, models=ScriptedModel(otherwise=concierge)) as runtime:
        task = await runtime.send("A table on Friday, please.")
        print(f"concierge is {task.state}: {task.status.message.text}")
        task = await runtime.send("4", task_id=task.id)
        print(f"concierge is {task.state}: {task.text}")

        async with runtime.stream("A table tonight, please.") as events:
            async for event in events:
                if isinstance(event, ToolOutput):  # The restaurant's progress.
                    print(f"concierge is working: {event.text.strip()}")
                    break
        print(f"concierge is {(await runtime.cancel(events.task_id)).state}")

    async with open_client(url, token=token) as agent:
        print("restaurant's tasks:", ", ".join(task.state for task in (await agent.list()).tasks))


if __name__ == "__main__":
    token = secrets.token_urlsafe()
    with serving_the_restaurant(token) as url:
        trio.run(main, url, token)
