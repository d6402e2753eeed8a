"""The tool-using agent: ask the model, run what it calls, and ask again until it answers.

Where it stands is always in the session's log, never in a local variable. So a turn that starts
anew, after a question or a crash, goes on by running the very same loop.
"""

import logging
from collections.abc import Awaitable, Callable, Sequence
from weakref import WeakValueDictionary

import msgspec
import trio
from msgspec.structs import replace

from ..activity import Notice, UsageReport
from ..model import AssistantMessage, Completion, ContextOverflow, Model, ModelInfo, Prompt, Usage
from ..sessions.traits import Agent, declare
from ..sessions.turn import Turn
from . import notes
from .asking import Speech, session_model
from .calling import MAX_RESULT, run_calls
from .compaction import Compactor, context_tokens, visible_to
from .files.workspace import Workspace
from .job import Job, Setup, Tree
from .opening import open_job, system_prompt
from .prompting import CUT_OFF, IMAGE_TYPES, TEXT_TYPES, text_tokens_in, tokens_in, why_unreadable
from .rules import Rules
from .settings import ApprovalSettings, Limits
from .tool import Tool
from .transcript import Round

log = logging.getLogger(__name__)

_REMIND_AT = (3, 5)
_REMINDER = (
    "You have made the same tool calls {} times in a row, with the same results. "
    "Try something else, or give your answer."
)


def tool_agent(
    tools: Sequence[Tool] | Callable[[Turn], Awaitable[Sequence[Tool]]],
    workspace: Workspace,
    *,
    system_prompt: str | None = None,
    reasoning_effort: str | None = None,
    limits: Limits | None = None,
    approvals: ApprovalSettings | None = None,
) -> Agent:
    """`tools` may be a function, which is asked for them at the start of each turn."""

    async def tools_for(turn: Turn) -> Sequence[Tool]:
        return await tools(turn) if callable(tools) else tools

    approvals = approvals or ApprovalSettings()
    setup = Setup(
        workspace=workspace,
        tools=tools_for,
        system_prompt=system_prompt,
        reasoning_effort=reasoning_effort,
        limits=limits or Limits(),
        approvals=approvals,
        rules=Rules(approvals.allow, approvals.deny),
    )
    trees: WeakValueDictionary[str, Tree] = WeakValueDictionary()

    @declare(accepts=TEXT_TYPES + IMAGE_TYPES, links=False, steerable=True, resumable=True)
    async def agent(turn: Turn) -> None:
        tree = trees.setdefault(turn.parent.root_id if turn.parent else turn.task_id, Tree())
        job, choices = await open_job(turn, setup, tree)
        await (_Loop(job).compact() if choices.compact else _Loop(job).run())

    return agent


class _Loop:
    def __init__(self, job: Job) -> None:
        assert job.transcript.round is not None
        self._job = job
        self._turn = job.turn
        self._transcript = job.transcript
        self._round: Round = job.transcript.round
        self._warning: str | None = None
        self._make_frame()

    def _make_frame(self) -> None:
        tools = self._tools = self._job.tools
        self._frame = Prompt((), system_prompt(self._job), [tool.spec for tool in tools.values()])
        self._overhead = len(msgspec.json.encode(self._frame)) // 4

    async def run(self) -> None:
        while True:
            if self._transcript.calls:
                await self._run_calls()
            # No await from here to the end of the turn, so that no steering can slip in between.
            steering = self._turn.take_steering()
            if self._round.last_step and isinstance(
                self._transcript.messages[-1], AssistantMessage
            ):
                return await self._conclude(self._round.last_step)
            for message in steering:
                if problem := why_unreadable(message, self._model):
                    await self._turn.emit(Notice(f"The model is shown only the rest: {problem}"))
            await self._stop_runaways()
            await self._step()

    async def compact(self) -> None:
        turn, before = self._turn, self._transcript.tokens
        model = turn.models.get(turn.options.model)
        await Compactor(self._job, model, self._frame, self._overhead).summarise_all()
        await self._report(model.info, 0, None)
        if (after := self._transcript.tokens) < before:
            await turn.say(f"Compacted the conversation from about {before} tokens to {after}.")
        else:
            await turn.say("The conversation is as short as a summary of it would be.")

    @property
    def _model(self) -> ModelInfo:
        return self._turn.models.get(self._turn.options.model).info

    async def _run_calls(self) -> None:
        turn, window = self._turn, self._model.context_window
        while self._transcript.calls:
            await run_calls(self._job, min(MAX_RESULT, window or MAX_RESULT))
            while (asking := self._transcript.asking) is not None:
                if not turn.steered:
                    await turn.require_input(asking.question)
                text = self._transcript.calls[asking.index].last_word()
                notes.Returned(asking.index, text).add_to(turn)
        await turn.checkpoint()

    async def _stop_runaways(self) -> None:
        turn, limits, round = self._turn, self._job.setup.limits, self._round
        if round.steps >= limits.steps:
            reason = f"Stopped after {limits.steps} steps without an answer (limits.steps)."
            await turn.fail(reason, code="max_steps")
        if limits.tokens is not None and (used := self._job.tree.total.tokens) >= limits.tokens:
            reason = (
                f"Stopped: {used} tokens are used, of a budget of {limits.tokens} (limits.tokens)."
            )
            await turn.fail(reason, code="token_budget")
        if round.repeats >= limits.repeats:
            reason = (
                f"Stopped: the model repeated the same tool calls {round.repeats} times, "
                "with the same results (limits.repeats)."
            )
            await turn.fail(reason, code="repeats")
        if round.repeats in _REMIND_AT:
            notes.Reminded(_REMINDER.format(round.repeats)).add_to(turn)

    async def _step(self) -> None:
        job, turn = self._job, self._turn
        model, effort = session_model(turn, job.setup.reasoning_effort)
        if job.tools.keys() != self._tools.keys():  # The user has changed the permission mode.
            self._make_frame()
        frame = replace(self._frame, reasoning_effort=effort)
        compactor = Compactor(job, model, frame, self._overhead)
        await compactor.make_room()
        try:
            completion = await self._ask(model, frame)
        except ContextOverflow:
            if not await compactor.recover_from_overflow():
                raise
            completion = await self._ask(model, frame)
        sent = self._overhead + self._transcript.tokens
        message, usage = completion.message, completion.usage
        notes.Stepped(message, model.info.name, completion.finish_reason, usage).add_to(turn)
        job.spend(usage or Usage(sent, tokens_in(message)))  # A budget must hold without reports.
        await self._report(model.info, sent, usage)

    async def _ask(self, model: Model, frame: Prompt) -> Completion:
        speech = Speech(self._turn)
        try:
            prompt = replace(frame, messages=visible_to(model, self._transcript))
            return await speech.complete(model, prompt)
        except trio.Cancelled:
            if (heard := speech.so_far).text and not self._turn.suspended:
                message = replace(heard, text=f"{heard.text}\n[Interrupted here.]")
                notes.Stepped(message, model.info.name, "interrupted").add_to(self._turn)
            raise

    async def _report(self, model: ModelInfo, sent: int, usage: Usage | None) -> None:
        size = context_tokens(self._transcript, self._overhead) if usage is None else usage.tokens
        await self._turn.emit(UsageReport(self._job.tree.total, size, model.context_window))
        # No tokenizer packs text twice as tightly as the estimate, short of long runs of one sign.
        if usage is None or not 0 < usage.input_tokens < sent // 2:
            return
        sent = self._overhead + sum(map(text_tokens_in, self._transcript.messages[:-1]))
        if sent > 2000 and usage.input_tokens < sent // 2:
            warning = (
                f"{model.name} counted {usage.input_tokens} tokens in a prompt of about {sent}, so "
                "its server probably cut the prompt. Set the model's context_window."
            )
            if self._warning is None:
                log.warning("prompt was cut", extra={"task": self._turn.task_id, "reason": warning})
                await self._turn.emit(Notice(warning))
            self._warning = warning

    async def _conclude(self, step: notes.Stepped) -> None:
        turn = self._turn
        if step.finish_reason in CUT_OFF:
            reason, code = CUT_OFF[step.finish_reason]
            await turn.fail(reason, code=code)
        if not step.message.text:
            await turn.fail("The model ended without an answer.")
        if turn.parent is not None:
            # The parent wants the answer, not the way there.
            await turn.complete(step.message.text)
        if self._warning is not None:
            await turn.complete(self._warning)
