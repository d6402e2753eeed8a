"""Two subagents agree on a contract through the blackboard, and neither polls.

    python examples/contract.py

The model here is scripted, so it needs no key. Everything else is the real agent loop. To let a
real model decide, leave out `models=` and set DEEPSEEK_API_KEY.
"""

import json

import trio

from tercet.actors.activity import Delegated, ToolUpdate
from tercet.actors.model import AssistantMessage, Prompt
from tercet.actors.testing import Answer, ScriptedModel, call
from tercet.runtime import open_runtime

CONTRACT = {"version": "1.0.0", "endpoints": ["/login", "/logout", "/refresh"]}
ADDRESS = {"topic": "contracts", "key": "AuthService"}

REQUEST = "Have worker A design the AuthService contract, and worker B build a client for it."
JOB_A = "Design the AuthService contract, and publish it on the topic `contracts`."
JOB_B = "Wait for A's AuthService contract on the topic `contracts`, then build a client."

SCRIPTS: dict[str, list[Answer]] = {
    REQUEST: [
        [call("subagent", name="A", prompt=JOB_A), call("subagent", name="B", prompt=JOB_B)],
        "The contract and its client are ready.",
    ],
    JOB_A: [call("peer_publish", **ADDRESS, payload_json=json.dumps(CONTRACT)), "Published."],
    JOB_B: [
        call("peer_await", **ADDRESS, publisher="A"),
        call("peer_read", **ADDRESS),
        call("peer_broadcast", sender="B", message="The client covers all three endpoints."),
        "Built.",
    ],
}


async def play(prompt: Prompt) -> Answer:
    job = prompt.messages[0].text
    if job == JOB_A:
        await trio.sleep(0.2)  # Designing takes a while, so B really waits.
    return SCRIPTS[job][sum(isinstance(message, AssistantMessage) for message in prompt.messages)]


async def main() -> None:
    async with open_runtime(models=ScriptedModel(otherwise=play)) as runtime:
        async with runtime.stream(REQUEST) as events:
            async for event in events:
                match event:
                    case Delegated(worker, activity=ToolUpdate(name=tool, result=str(result))):
                        print(worker, tool, json.dumps(json.loads(result)))
        print((await runtime.get(events.task_id)).text)


if __name__ == "__main__":
    trio.run(main)
