"""The model's history, derived from the session's log.

It is valid by construction. A step's calls stay apart until each has a result, and whatever ends
the step early supplies the missing ones here. So no cancel, crash or new task can leave a history
that a strict provider refuses, and nothing has to be written to repair one.
"""

from dataclasses import dataclass, field

import msgspec
from msgspec.structs import replace

from ..lifecycle import PAUSED
from ..model import ChatMessage, ToolCall, ToolMessage, Usage, UserMessage
from ..sessions.conversation import FORGOTTEN
from ..storage.records import Answered, Asked, LogEntry
from . import notes
from .prompting import CUT_OFF, abridge, to_chat, tokens_in, without_images

OUTCOME_UNKNOWN = (
    "Error: this call was interrupted after it had started, so its outcome is unknown. "
    "Check for its effects before you repeat it."
)
_NOT_STARTED = "Error: the task stopped before this call started. It is safe to repeat."
_NOT_ANSWERED = (
    "This call needed the user's answer. They have not answered, and sent another message instead. "
)
_INSTRUCTIONS_SEEN = "instructions:"

_NOTES = {note.kind: msgspec.json.Decoder(note) for note in notes.Note.__subclasses__()}


@dataclass(slots=True)
class OpenCall:
    index: int
    call: ToolCall
    id: str
    """Unique in the session, which a model's own ids need not be."""
    cut_off: bool
    started: bool = False
    acted: bool = False
    """It had started at some time. A question undoes `started`, to let it run again."""
    subagent_id: str | None = None
    question: notes.Questioned | None = None
    answers: dict[str, str] = field(default_factory=dict)
    result: str | None = None

    def last_word(self) -> str:
        if self.result is not None:
            return self.result
        if self.question is not None:
            effects = "It may have had effects by then." if self.acted else "Nothing was done."
            return _NOT_ANSWERED + effects
        return OUTCOME_UNKNOWN if self.started else _NOT_STARTED


@dataclass(slots=True)
class Round:
    """One turn, from its message to its end."""

    task_id: str
    request: UserMessage
    """What the task is for. The answer to a question does not replace it."""
    unanswered: list[UserMessage]
    """What the user has sent since the model's last step."""
    steps: int = 0
    last_step: notes.Stepped | None = None
    repeats: int = 0
    """How many steps in a row made the same calls and got the same results."""
    signature: object = None


class Transcript:
    def __init__(self) -> None:
        self.messages: list[ChatMessage] = []
        self.tokens = 0
        """An estimate for `messages`."""
        self.measured: tuple[int, int] | None = None
        """The provider's count after the last step, and what the estimate was then."""
        self.has_images = False
        self.calls: list[OpenCall] = []
        self.round: Round | None = None
        self.briefings: dict[str, UserMessage] = {}
        self.seen: dict[str, str] = {}
        self.grants: set[str] = set()
        self.spent: dict[str, dict[str, Usage]] = {}
        """For each task that has not ended."""
        self._steps = 0
        self._after_calls: list[UserMessage] = []
        self._questions: dict[str, str] = {}
        self._paused: Round | None = None

    def apply(self, entry: LogEntry) -> None:
        if isinstance(entry, Asked):
            self._hear(entry)
        elif isinstance(entry, Answered):
            self._end_round(entry)
        elif entry.kind in _NOTES:
            self._note(entry.task_id, _NOTES[entry.kind].decode(entry.json))

    @property
    def asking(self) -> notes.Questioned | None:
        return next((call.question for call in self.calls if call.question is not None), None)

    def _hear(self, asked: Asked) -> None:
        message = to_chat(asked.message)
        assert isinstance(message, UserMessage)
        if self.round is not None and self.round.task_id == asked.task_id:
            self.round.unanswered.append(message)
            return self._add_after_calls(message)
        question, asking = self._questions.pop(asked.task_id, None), self.asking
        paused, self._paused = self._paused, None
        overtaken = paused is None or paused.task_id != asked.task_id
        if paused is not None and asking is not None and not overtaken:
            call = self.calls[asking.index]
            call.answers[asking.key], call.question = message.text, None
            attached = UserMessage("(Attached to the answer.)", message.images)
            self.round = Round(asked.task_id, paused.request, [attached] if message.images else [])
            self.round.repeats, self.round.signature = paused.repeats, paused.signature
            self._after_calls += self.round.unanswered
        else:
            self._close_calls()
            if question is not None and overtaken:
                text = f"In answer to your earlier question ({question}):\n{message.text}"
                message = replace(message, text=text)
            self._add(message)
            self.round = Round(asked.task_id, message, [message])

    def _end_round(self, answered: Answered) -> None:
        round, self.round = self.round, None
        if answered.state in PAUSED:
            self._paused = round
            self._questions[answered.task_id] = answered.message.text if answered.message else ""
            if (asking := self.asking) is not None:
                self._questions[answered.task_id] = asking.question
                return
        else:
            self.spent.pop(answered.task_id, None)
        self._close_calls()
        if round is None:
            return
        if answered.state in FORGOTTEN:
            self._forget(round)
        elif not round.steps and answered.message is not None:
            self._add(to_chat(answered.message))  # Another agent held this part.

    def _forget(self, round: Round) -> None:
        """What the provider may have refused must not fail every later turn too."""
        suspects = round.unanswered
        if _is_in(round.request, suspects):
            self._replace([m for m in self.messages if not _is_in(m, suspects)])
        elif any(message.images for message in suspects):  # The words may correct the request.
            self._replace([without_images(m) if _is_in(m, suspects) else m for m in self.messages])

    def _note(self, task_id: str, note: notes.Note) -> None:
        match note:
            case notes.Stepped():
                self._step(note)
            case notes.Started(index, subagent_id):
                call = self.calls[index]
                call.started = call.acted = True
                call.subagent_id, call.question = subagent_id, None
            case notes.Questioned(index):
                self.calls[index].started, self.calls[index].question = False, note
            case notes.Returned(index, text, _, seen):
                self.calls[index].result, self.calls[index].question = text, None
                self.seen |= seen
                if all(call.result is not None for call in self.calls):
                    self._close_calls()
            case notes.Spent(by_task):
                self.spent.setdefault(task_id, {}).update(by_task)
            case notes.Granted(scope):
                self.grants.add(scope)
            case notes.Reminded(text):
                self._add_after_calls(UserMessage(text))
            case notes.Briefed(key, text):
                self._brief(key, UserMessage(text))
            case notes.Trimmed(limit, spared):
                cut = len(self.messages) - spared
                self._replace(
                    [_trimmed(m, limit) for m in self.messages[:cut]] + self.messages[cut:]
                )
            case notes.Compacted():
                self._compact(note)

    def _step(self, step: notes.Stepped) -> None:
        self._close_calls()
        self._steps += 1
        self._add(step.message)
        self.measured = None if step.usage is None else (step.usage.tokens, self.tokens)
        self.calls = [
            OpenCall(index, call, call_id(self._steps, index), step.finish_reason in CUT_OFF)
            for index, call in enumerate(step.message.tool_calls)
        ]
        if self.round is not None:
            self.round.steps += 1
            self.round.last_step, self.round.unanswered = step, []

    def _close_calls(self) -> None:
        if not self.calls:
            return
        calls, self.calls = self.calls, []
        for call in calls:
            self._add(ToolMessage(call.call.id, call.last_word()))
        if (round := self.round) is not None:
            signature = [(call.call.name, call.call.arguments, call.result) for call in calls]
            round.repeats = round.repeats + 1 if signature == round.signature else 1
            round.signature = signature
        while self._after_calls:
            self._add(self._after_calls.pop(0))

    def _brief(self, key: str, message: UserMessage) -> None:
        self.briefings[key] = message
        if self.round is not None and self.messages and self.messages[-1] is self.round.request:
            self.messages.insert(-1, message)
            self.tokens += tokens_in(message)
        else:
            self._add_after_calls(message)

    def _compact(self, note: notes.Compacted) -> None:
        tail = self.messages[len(self.messages) - note.spared :]
        head = [*self.briefings.values(), UserMessage(note.summary)]
        if note.repeat_request and self.round is not None:
            head.append(self.round.request)
        self._replace([message for message in head if not _is_in(message, tail)] + tail)
        # A folder's instructions came with a result, and have to come again.
        self.seen = {k: v for k, v in self.seen.items() if not k.startswith(_INSTRUCTIONS_SEEN)}

    def _add_after_calls(self, message: UserMessage) -> None:
        if self.calls:
            self._after_calls.append(message)
        else:
            self._add(message)

    def _add(self, message: ChatMessage) -> None:
        self.messages.append(message)
        self.tokens += tokens_in(message)
        self.has_images |= isinstance(message, UserMessage) and bool(message.images)

    def _replace(self, messages: list[ChatMessage]) -> None:
        self.messages, self.tokens, self.measured = messages, sum(map(tokens_in, messages)), None


def call_id(step: int, index: int) -> str:
    return f"{step}.{index}"


def _is_in(message: ChatMessage, messages: list[ChatMessage] | list[UserMessage]) -> bool:
    return any(message is other for other in messages)


def _trimmed(message: ChatMessage, limit: int) -> ChatMessage:
    if isinstance(message, ToolMessage) and len(message.text) > limit:
        return ToolMessage(message.call_id, abridge(message.text, limit * 5 // 8))
    return message
