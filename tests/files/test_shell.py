import os
import shlex
import signal
import subprocess
import sys

import pytest
import trio

from tercet.actors.agent.tool import ToolError

STUBBORN_CHILD = "trap '' TERM; sleep 300 & echo $!"


async def assert_ends(pid):
    """An orphan may stay a zombie where nothing reaps it."""
    with trio.fail_after(20):
        while True:
            state = subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True).stdout
            if state.strip()[:1] in (b"", b"Z"):
                return
            await trio.sleep(0.02)


async def test_a_command_runs_in_the_workspace_with_its_environment(context, root, monkeypatch):
    monkeypatch.setenv("PRIVATE", "hush")
    command = r"pwd; cat; echo $GREETING $PRIVATE >&2; printf '\303\251\377'; exit 3"
    assert await context.call("shell", command=command) == f"{root}\nhello\né\ufffd\n[Exit code 3]"
    assert context.proposals == [{"command": command}]
    assert "".join(context.live) == f"{root}\nhello\né\ufffd"


async def test_a_signal_is_reported(context):
    assert await context.call("shell", command="kill -9 $$") == "[Ended by signal 9]"


async def test_a_refused_command_does_not_run(context, root):
    def refuse():
        raise ToolError("no")

    context.while_approving = refuse
    with pytest.raises(ToolError, match="no"):
        await context.call("shell", command="touch ran")
    assert os.listdir(root) == []


@pytest.mark.parametrize(
    "arguments",
    [{"command": " "}, {"command": "a\0"}, {"command": "é" * 50_001}, {"timeout_seconds": 0}],
)
async def test_bad_arguments_trouble_nobody_for_approval(context, arguments):
    with pytest.raises(ToolError):
        await context.call("shell", **{"command": "true"} | arguments)
    assert context.proposals == []


async def test_a_flood_keeps_its_head_and_tail(context):
    result = await context.call("shell", command="echo first; yes | head -n 5000000; echo last")
    assert result.startswith("first\n")
    assert result.endswith("last\n[Exit code 0]")
    assert "[9,968,011 characters left out" in result
    assert len("".join(context.live)) < 260_000


async def test_a_cancel_ends_the_whole_group(context):
    async with trio.open_nursery() as nursery:
        nursery.start_soon(lambda: context.call("shell", command=f"{STUBBORN_CHILD}; wait"))
        while not context.live:
            await trio.sleep(0.01)
        nursery.cancel_scope.cancel()
    await assert_ends(context.live[0].strip())


async def test_a_timeout_lets_the_command_clean_up_and_keeps_its_output(context):
    command = "trap 'echo cleaned; exit' TERM; sleep 300 & echo $!; wait"
    with pytest.raises(ToolError, match=r"cleaned\n\[Stopped at its time limit") as error:
        await context.call("shell", command=command, timeout_seconds=1)
    await assert_ends(str(error.value).split()[0])


async def test_background_children_end_with_the_command(context):
    result = await context.call("shell", command=STUBBORN_CHILD)
    assert result.endswith("[Exit code 0]")
    await assert_ends(result.split()[0])


async def test_a_daemon_that_keeps_the_pipe_does_not_hold_the_call(context):
    script = "import subprocess as s; print(s.Popen(['sleep', '300'], start_new_session=True).pid)"
    with trio.fail_after(60):
        result = await context.call("shell", command=shlex.join([sys.executable, "-c", script]))
    os.kill(int(result.split()[0]), signal.SIGKILL)
    assert result.endswith("[Exit code 0]")


async def test_a_vanished_workspace_is_a_tool_error(context, root):
    root.rmdir()
    with pytest.raises(ToolError, match="could not be started"):
        await context.call("shell", command="true")
