import pytest
import trio

from tercet.actors import ApprovalNotFound, ToolContext, tool
from tercet.actors.activity import Approval
from tercet.actors.testing import ScriptedModel, call


@pytest.fixture
def ran():
    return []


@pytest.fixture
def shell(ran):
    @tool(name="shell", approval="inside")
    async def pretend(context: ToolContext, command: str) -> str:
        await context.approve(command=command)
        ran.append(command)
        return "ran"

    return pretend


def running(*commands):
    return ScriptedModel(
        *[call("shell", command=command) for command in commands], otherwise="Done."
    )


async def decide_all(runtime, text, decision, **to):
    asked = []
    async with runtime.stream(text, **to) as events:
        async for event in events:
            if isinstance(event, Approval):
                asked.append(event.command)
                await runtime.decide(event.id, decision)
    return asked


@pytest.mark.parametrize(("decision", "runs"), [("allow", 2), ("reject", 0)])
async def test_a_decision_holds_for_one_call(run, autojump_clock, shell, ran, decision, runs):
    model = running("ls", "ls")
    async with run(model, shell) as runtime:
        assert await decide_all(runtime, "Go", decision) == ["ls", "ls"]
    assert len(ran) == runs and ("rejected" in model.results[0]) == (not runs)


async def test_always_holds_for_that_very_command_in_that_session(run, autojump_clock, shell):
    async with run(running("git status", "git status"), shell) as runtime:
        assert await decide_all(runtime, "Go", "always", context_id="c") == ["git status"]
    async with run(running("git status", "git status; rm -rf ."), shell) as runtime:
        assert await decide_all(runtime, "Go", "reject", context_id="c") == ["git status; rm -rf ."]
    async with run(running("git status"), shell) as runtime:
        assert await decide_all(runtime, "Go", "reject", context_id="other") == ["git status"]


async def test_no_answer_means_no_and_the_wait_does_not_time_the_turn_out(
    run, autojump_clock, shell, ran
):
    model = running("ls")
    async with run(model, shell, turn_timeout=10) as runtime:
        assert (await runtime.send("Go")).state == "completed"
        assert await runtime.approvals() == []
    assert (ran, trio.current_time()) == ([], 300) and "Nobody approved" in model.results[0]


async def test_a_cancel_withdraws_the_approval(run, autojump_clock, shell, ran):
    async with run(running("ls"), shell) as runtime:
        task = await runtime.start("Go")
        await trio.sleep(1)
        (approval,) = await runtime.approvals()
        assert (approval.task_id, approval.caller) == (task.id, "default")
        await runtime.cancel(task.id)
        with pytest.raises(ApprovalNotFound):
            await runtime.decide(approval.id, "allow")
    assert ran == []


async def test_the_callers_words_do_not_approve(run, autojump_clock, shell, ran):
    async with run(running("ls"), shell) as runtime:
        task = await runtime.start("Go")
        await trio.sleep(1)
        await runtime.send("allow", task_id=task.id)
    assert ran == []


async def test_rules_decide_without_asking_and_deny_wins(run, autojump_clock, shell, ran):
    async def free() -> None:
        ran.append("free")

    model = running("git log", "git push", "git log; rm x")
    model.script.append(call("free"))
    rules = {"allow": ["shell(git *)"], "deny": ["shell(git push)", "free"]}
    async with run(model, shell, free, approvals=rules) as runtime:
        assert await decide_all(runtime, "Go", "reject") == ["git log; rm x"]
    assert ran == ["git log"] and "forbid" in model.results[1] and "forbid" in model.results[3]


async def test_the_settings_can_give_approvals_to_the_caller(run, autojump_clock, shell, ran):
    model = running("ls", "rm x")
    async with run(model, shell, approvals={"by": "caller"}) as runtime:
        task = await runtime.send("Go")
    assert task.state == "input-required" and "\nls\n" in task.status.message.text
    async with run(model, shell, approvals={"by": "caller"}) as runtime:
        await runtime.send("Yes.", task_id=task.id)
        assert (await runtime.send("yes, but later", task_id=task.id)).state == "completed"
    assert ran == ["ls"] and "They said: yes, but later" in model.results[1]


async def test_a_subagents_approval_reaches_whoever_approves(run, autojump_clock, shell, ran):
    def script():
        return ScriptedModel(
            call("subagent", name="w", prompt="p"), call("shell", command="ls"), otherwise="OK"
        )

    async with run(script(), shell, turn_timeout=10) as runtime:
        task = await runtime.start("Go")
        await trio.sleep(100)
        (approval,) = await runtime.approvals()
        assert (approval.task_id, approval.subagent) == (task.id, "w")
        await runtime.decide(approval.id, "allow")
        assert (await runtime.wait(task.id)).state == "completed"
    async with run(script(), shell, approvals={"by": "caller"}) as runtime:
        task = await runtime.send("Go")
        assert task.status.message.text.startswith("Subagent w: May I use shell?")
        assert (await runtime.send("allow", task_id=task.id)).state == "completed"
    assert ran == ["ls", "ls"]


async def test_a_caller_who_allows_everything_does_not_disarm_the_guard_on_repeats(
    run, autojump_clock, shell, ran
):
    async with run(running(*["ls"] * 20), shell, approvals={"by": "caller"}) as runtime:
        task = await runtime.send("Go")
        while task.state == "input-required":
            task = await runtime.send("allow", task_id=task.id)
    assert (task.status.message.metadata, len(ran)) == ({"code": "repeats"}, 8)


async def test_the_diff_in_an_approval_shows_no_secret(run, tmp_path):
    (tmp_path / "notes").write_text("token = s3cret-token\n")
    model = ScriptedModel(call("write_file", path="notes", content="none\n"))
    settings = {"server": {"token": "s3cret-token"}, "approvals": {"by": "caller"}}
    async with run(model, tools=["write"], **settings) as runtime:
        assert "-token = [hidden]\n+none" in (await runtime.send("Go")).status.message.text
