"""Streamed replies, in which every chunk must arrive in order as an event of its own."""

from bench import wire
from bench.generator import Exchange
from bench.harness import Scenario
from bench.measure import Load, RoundFailed
from bench.servers import a2a_servers

CHUNKS = 200


def exchange(number: int) -> Exchange:
    def check(body: bytes) -> None:
        events = wire.events(body, number)
        if not events[0].task or not events[-1].status_update:
            raise RoundFailed("the stream should start with its task and end with a status")
        wire.expect_completed(events[-1].status_update.status)
        updates = [event.artifact_update for event in events if event.artifact_update]
        _expect_chunks(updates, [f"{number}.{index} " for index in range(CHUNKS)])

    return Exchange(wire.request("SendStreamingMessage", number, f"{CHUNKS} {number}"), check)


def _expect_chunks(updates: list[wire.ArtifactUpdate], chunks: list[str]) -> None:
    # Tercet closes with one more update, which replaces the chunks by their whole text.
    if len(updates) == len(chunks) + 1:
        texts = [*chunks, "".join(chunks)]
    elif len(updates) == len(chunks):
        texts = chunks
    else:
        raise RoundFailed(f"{len(chunks)} chunks came in {len(updates)} updates")
    artifact_id = updates[0].artifact.artifact_id
    for index, (update, text) in enumerate(zip(updates, texts, strict=True)):
        parts = update.artifact.parts
        if len(parts) != 1 or parts[0].text != text:
            raise RoundFailed(f"update {index} should say {text!r}, not {parts}")
        if update.append != (0 < index < len(chunks)) or update.artifact.artifact_id != artifact_id:
            raise RoundFailed(f"update {index} does not add up to the reply: {update}")


SCENARIO = Scenario(
    name="stream",
    title=f"SendStreamingMessage, {CHUNKS} chunks a stream",
    load=Load(concurrency=4, warmup_seconds=1.5, seconds=3),
    contenders=a2a_servers("chunks", exchange),
)
