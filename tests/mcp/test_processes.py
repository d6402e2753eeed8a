import os
import signal

import pytest
import trio

from tercet.actors.agent.tool import ToolError
from tercet.transports.mcp import McpSettings


def shell(script, **settings):
    return McpSettings(command="sh", args=("-c", script), **settings)


async def test_a_server_that_dies_is_reported_and_restarted_and_its_call_never_repeated(
    harness, caplog
):
    async with harness.open(s=harness.stdio(env={"KEY": "hunter2"})) as mcp:
        names = list(await harness.tools())
        with pytest.raises(ToolError, match=r"bad key \*\*\*"):
            await harness.call("fail", reason="bad key hunter2")
        orphan = int(await harness.call("spawn"))

        with pytest.raises(ToolError, match="outcome of the call is unknown"):
            await harness.call("die", path=str(harness.trace), last_words="oh\x1b no\nhunter2")
        assert mcp.problems() == [
            "MCP server 's' is down: it exited with status 3; its output ends \"oh no ***\""
        ]
        assert [r.output for r in caplog.records if hasattr(r, "output")] == ["oh\x1b no\n***\n"]
        assert list(await harness.tools()) == names

        pid = (await harness.about())["pid"]  # This call waits for the restart.
        assert (mcp.problems(), mcp.status()["s"]["restarts"]) == ([], 1)
        assert harness.traced() == ["dying"]
        assert not harness.is_running(orphan)

        os.kill(pid, signal.SIGKILL)
        await harness.until(lambda: mcp.status()["s"]["restarts"] == 2)
        assert mcp.status()["s"]["lastError"] == "it was ended by signal 9"


async def test_a_frozen_server_holds_up_no_cancel_and_is_replaced_after_a_timeout(
    harness, mock_clock
):
    async with harness.open(s=harness.stdio(call_timeout=100)) as mcp:
        pid = (await harness.about())["pid"]
        os.kill(pid, signal.SIGSTOP)
        mock_clock.autojump_threshold = 0.02
        began = trio.current_time()
        with trio.move_on_after(1):
            await harness.call("echo", text="more than a pipe holds" * 50_000)
        assert trio.current_time() == began + 1
        with pytest.raises(ToolError, match=r"no answer within 100 s.*unknown"):
            await harness.call("echo", text="anyone?")
        await trio.sleep(31)
        assert mcp.problems() == ["MCP server 's' is down: it has not answered for 30 s"]
        await harness.until(lambda: not harness.is_running(pid))


async def test_broken_servers_are_each_reported_and_spare_a_merely_noisy_one(harness):
    async with harness.open(
        absent=McpSettings(command="./absent"),
        closed=shell("exec sleep 120 >&-"),
        endless=shell("exec cat /dev/zero"),
        failing=shell('echo "no such key: $KEY" >&2; exit 2', env={"KEY": "hunter2"}),
        flooding=shell("yes '{oops' & yes noise >&2", start_timeout=1),
        hung=shell("exec sleep 120", start_timeout=1),
        s=harness.stdio(before=r"printf 'Hello \377\n[1]\n{}\n'; head -c 1000000 /dev/zero >&2"),
    ) as mcp:
        assert await harness.call("echo", text="fine") == "fine"
        errors = {name: status["lastError"] for name, status in mcp.status().items()}
        assert len(mcp.problems()) == 6
    assert "No such file or directory: './absent'" in errors.pop("absent")
    assert errors.pop("flooding").startswith("it did not start within 1 s; its output ends")
    assert errors == {
        "closed": "it closed its stdout",
        "endless": "a message is larger than 32 MiB",
        "failing": 'it exited with status 2; its output ends "no such key: ***"',
        "hung": "it did not start within 1 s",
        "s": None,
    }


async def test_restarts_back_off_and_a_call_does_not_wait_for_ever(harness, mock_clock):
    once = "[ -e started ] && exit 1; : > started"
    async with harness.open(s=harness.stdio(before=once, start_timeout=1000)) as mcp:
        os.kill((await harness.about())["pid"], signal.SIGKILL)
        mock_clock.autojump_threshold = 0.02
        await trio.sleep(60)
        assert 1 <= mcp.status()["s"]["restarts"] <= 8
        with pytest.raises(ToolError, match=r"not made.*is down"):
            await harness.call("echo", text="anyone?")


@pytest.mark.parametrize("ending", ["return", "raise", "cancel"])
async def test_no_process_outlives_the_block_however_it_ends(harness, ending):
    stubborn = shell("trap '' TERM; sleep 120 & echo $$ $! > trace; wait")
    raised = False
    with trio.CancelScope() as scope:
        try:
            async with harness.open(s=stubborn):
                await harness.until(harness.traced)
                if ending == "raise":
                    raise KeyError
                if ending == "cancel":
                    scope.cancel()
                    await trio.sleep_forever()
        except KeyError:
            raised = True
    assert raised == (ending == "raise")
    assert not any(map(harness.is_running, harness.traced()))


async def test_a_server_may_exit_in_peace_and_its_child_is_ended_all_the_same(harness):
    polite = shell("sleep 120 & echo $! > trace; cat > /dev/null; echo tidied >> trace")
    async with harness.open(s=polite):
        await harness.until(harness.traced)
    child, last = harness.traced()
    assert (harness.is_running(child), last) == (False, "tidied")
