"""One model call, streamed into a turn."""

from ..activity import Notice, Thought
from ..model import (
    AssistantMessage,
    Completion,
    Model,
    ModelError,
    ModelEvent,
    Prompt,
    ReasoningDelta,
    TextDelta,
)
from ..sessions.turn import Turn

_BETWEEN_STEPS = "\n\n"


def session_model(turn: Turn, default_effort: str | None) -> tuple[Model, str | None]:
    """The model and reasoning effort that the session has chosen by now."""
    options = turn.options
    model, effort = turn.models.get(options.model), options.reasoning_effort or default_effort
    if options.model is not None and effort not in model.info.reasoning_efforts:
        effort = None  # It was meant for another model.
    return model, effort


class Speech:
    """Says a model's text as it arrives, and takes back that of an attempt that fails."""

    def __init__(self, turn: Turn) -> None:
        self._turn = turn
        self._before = turn.said
        self._text: list[str] = []
        self._reasoning: list[str] = []

    @property
    def so_far(self) -> AssistantMessage:
        return AssistantMessage("".join(self._text), "".join(self._reasoning))

    async def complete(self, model: Model, prompt: Prompt) -> Completion:
        try:
            return await model.complete(prompt, self._relay)
        except ModelError:
            await self._take_back()
            raise

    async def _relay(self, event: ModelEvent) -> None:
        turn = self._turn
        if isinstance(event, TextDelta):
            follows_text = not self._text and turn.reply
            await turn.say(_BETWEEN_STEPS + event.text if follows_text else event.text)
            self._text.append(event.text)
        elif isinstance(event, ReasoningDelta):
            await turn.emit(Thought(event.text))
            self._reasoning.append(event.text)
        else:
            await turn.emit(Notice(f"Trying again in {event.delay:.1f} s. {event.reason}", True))
            await self._take_back()

    async def _take_back(self) -> None:
        if self._text:
            await self._turn.restate(self._before)
        self._text, self._reasoning = [], []
