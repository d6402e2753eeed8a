"""A plain chat agent: one model call for each turn, with the recent conversation."""

from collections.abc import Sequence

from ..content import Message
from ..model import (
    Completion,
    ContextOverflow,
    Model,
    ModelEvent,
    ModelInfo,
    Prompt,
    Retrying,
    TextDelta,
)
from ..sessions.traits import Agent, declare
from ..sessions.turn import Turn
from .prompting import Unreadable, readable_types, to_chat

_CUT_OFF = {
    "length": "The reply is incomplete: the model reached its output limit.",
    "content_filter": "The reply is incomplete: the provider's content filter stopped it.",
}


def llm_agent(
    *,
    model: ModelInfo | None = None,
    system_prompt: str | None = None,
    reasoning_effort: str | None = None,
    max_history: int = 100,
) -> Agent:
    """`model` describes the default model, and decides whether images are accepted."""

    @declare(accepts=readable_types(model), links=False)
    async def llm(turn: Turn) -> None:
        model = turn.models.get()
        try:
            question = to_chat(turn.message, model.info, strict=True)
        except Unreadable as error:
            await turn.reject(str(error))
        history = _latest(turn.history, max_history)
        while True:
            earlier = [to_chat(message, model.info, strict=False) for message in history]
            prompt = Prompt([*earlier, question], system_prompt or "", (), reasoning_effort)
            try:
                completion = await _stream(turn, model, prompt)
                break
            except ContextOverflow:
                if not history:
                    raise
                history = _latest(history, len(history) // 2)
                await turn.status(f"Only the last {len(history)} messages fit the model's context.")
        if completion.finish_reason in _CUT_OFF:
            await turn.fail(_CUT_OFF[completion.finish_reason])
        if not completion.message.text:
            await turn.fail("The model gave no text.")

    return llm


def _latest(history: Sequence[Message], count: int) -> Sequence[Message]:
    """At most `count` messages, beginning with one of the user's as providers demand."""
    start = max(len(history) - count, 0)
    while start < len(history) and history[start].role != "user":
        start += 1
    return history[start:]


async def _stream(turn: Turn, model: Model, prompt: Prompt) -> Completion:
    said = False

    async def relay(event: ModelEvent) -> None:
        nonlocal said
        if isinstance(event, TextDelta):
            said = True
            await turn.say(event.text)
        elif isinstance(event, Retrying) and said:
            said = False
            await turn.restate()

    return await model.complete(prompt, relay)
