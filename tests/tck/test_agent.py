"""The TCK's agents still run as ordinary `--agent` functions."""

from pathlib import Path

from support.a2a import outline, reply, state, status_text

AGENTS = Path(__file__).with_name("agent.py")


async def test_the_agent_for_1_0_does_what_the_message_id_asks(serve):
    async with serve("--agent", f"{AGENTS}:for_1_0").client() as client:

        def send(prefix):
            return client.send("hi", messageId=f"{prefix}-1")

        assert status_text(await send("tck-complete-task")) == "Hello from TCK"
        assert state(await send("tck-input-required")) == "input-required"
        assert (await send("tck-message-response"))["kind"] == "message"
        assert "url" in (await send("tck-artifact-file-url"))["artifacts"][0]["parts"][0]
        chunked = await client.stream("hi", messageId="tck-stream-artifact-chunked")
        assert outline(chunked)[-3:] == ["=chunk-1 ", "+chunk-2.", "completed"]


async def test_the_agent_for_0_3_leaves_its_task_open(serve):
    async with serve("--agent", f"{AGENTS}:for_0_3").client("0.3") as client:
        task = await client.send("hi")
        assert (state(task), reply(task)) == ("input-required", "Hello from TCK")
