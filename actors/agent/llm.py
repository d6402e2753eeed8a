"""A plain chat agent: one model call for each turn, with the recent conversation."""

from collections.abc import Sequence

from ..activity import Notice, UsageReport
from ..content import Message
from ..model import ContextOverflow, ModelInfo, Prompt
from ..sessions.traits import Agent, declare
from ..sessions.turn import Turn
from .asking import Speech, session_model
from .prompting import CUT_OFF, readable_types, to_chat, why_unreadable, without_images


def llm_agent(
    *,
    model: ModelInfo | None = None,
    system_prompt: str | None = None,
    reasoning_effort: str | None = None,
    max_history: int = 100,
) -> Agent:
    """`model` describes the default model, and decides whether images are accepted."""

    @declare(accepts=readable_types(model), links=False, resumable=True)
    async def llm(turn: Turn) -> None:
        model, effort = session_model(turn, reasoning_effort)
        if problem := why_unreadable(turn.message, model.info):
            await turn.refuse_content(problem)
        history = _latest(turn.history, max_history)
        while True:
            messages = [to_chat(message) for message in (*history, turn.message)]
            if not model.info.images:
                messages = [without_images(message) for message in messages]
            try:
                prompt = Prompt(messages, system_prompt or "", (), effort)
                completion = await Speech(turn).complete(model, prompt)
                break
            except ContextOverflow:
                if not history:
                    raise
                history = _latest(history, len(history) // 2)
                await turn.emit(Notice(f"Only the last {len(history)} messages fit the model."))
        if (usage := completion.usage) is not None:
            await turn.emit(UsageReport(usage, usage.tokens, model.info.context_window))
        if completion.finish_reason in CUT_OFF:
            reason, code = CUT_OFF[completion.finish_reason]
            await turn.fail(reason, code=code)
        if not completion.message.text:
            await turn.fail("The model gave no text.")

    return llm


def _latest(history: Sequence[Message], count: int) -> Sequence[Message]:
    """At most `count` messages, beginning with one of the user's as providers demand."""
    start = max(len(history) - count, 0)
    while start < len(history) and history[start].role != "user":
        start += 1
    return history[start:]
