"""Blocking sends to an echo agent, each with other text and in a new context."""

from bench import wire
from bench.generator import Exchange
from bench.harness import Scenario
from bench.measure import Load, RoundFailed
from bench.servers import a2a_servers


def exchange(number: int) -> Exchange:
    text = f"你好, this is message {number}." + " Say it back." * (number % 8)

    def check(body: bytes) -> None:
        task = wire.result(body, number).task
        if not task:
            raise RoundFailed(f"the reply is not a task: {body[:300]!r}")
        wire.expect_completed(task.status)
        said = [part.text for artifact in task.artifacts for part in artifact.parts]
        if said != [text]:
            raise RoundFailed(f"sent {text!r} and got back {said!r}")

    return Exchange(wire.request("SendMessage", number, text), check)


SCENARIO = Scenario(
    name="send",
    title="SendMessage to an echo agent",
    # Node takes about this warm-up to reach its full speed.
    load=Load(concurrency=32, warmup_seconds=4, seconds=3),
    contenders=a2a_servers("echo", exchange),
)
