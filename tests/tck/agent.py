"""The agents that the official A2A TCK expects. It says what it wants in each `messageId`."""

import trio

from tercet.actors import DataPart, FilePart, TextPart

_FILE = {"name": "output.txt", "media_type": "text/plain"}
_LINGER_SECONDS = 4

# The first prefix that fits wins.
_RESULTS = {
    "tck-artifact-text": TextPart("Generated text content"),
    "tck-artifact-data": DataPart({"key": "value", "count": 42}),
    "tck-artifact-file-url": FilePart(url="https://example.com/output.txt", **_FILE),
    "tck-artifact-file": FilePart(b"Generated file content", **_FILE),
    "tck-stream-001": TextPart("Stream hello from TCK"),
    "tck-stream-003": TextPart("Stream task lifecycle"),
    "tck-stream-ordering-001": TextPart("Ordered output"),
    "tck-stream-artifact-text": TextPart("Streamed text content"),
    "tck-stream-artifact-file": FilePart(b"Streamed file content", **_FILE),
}


async def for_1_0(turn):
    asks_for = turn.message.id.startswith
    if asks_for("tck-complete-task"):
        await turn.complete("Hello from TCK")
    elif asks_for("tck-input-required"):
        await turn.require_input("What next?")
    elif asks_for("tck-reject-task"):
        await turn.reject("rejected")
    elif asks_for("tck-message-response"):
        await turn.respond("Direct message response")
    elif asks_for("tck-stream-artifact-chunked"):
        await turn.artifact("output", "chunk-1 ", append=True)
        await turn.artifact("output", "chunk-2", append=True, last=True)
    elif asks_for("test-resubscribe-message-id"):
        await trio.sleep(_LINGER_SECONDS)
    elif prefix := next(filter(asks_for, _RESULTS), None):
        await turn.artifact("output", _RESULTS[prefix])


async def for_0_3(turn):
    """That suite cancels and continues the task of an ordinary send, so no task may end."""
    if turn.message.id.startswith("test-resubscribe-message-id"):
        await trio.sleep(_LINGER_SECONDS)
    await turn.say("Hello from TCK")
    await turn.require_input("What next?")
