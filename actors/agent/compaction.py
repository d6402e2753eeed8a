"""Keeping a long conversation within the model's context. The log keeps the originals."""

from collections.abc import Sequence

from msgspec.structs import replace

from ..activity import Notice
from ..model import (
    AssistantMessage,
    ChatMessage,
    ContextOverflow,
    Model,
    Prompt,
    ToolMessage,
    UserMessage,
)
from . import notes
from .job import Job
from .prompting import CUT_OFF, abridge, tokens_in, without_images
from .transcript import Transcript

_FULL = 0.8
"""The share of the context at which compaction begins."""

_SPARED = 0.16
"""The share that the newest messages may keep as they are."""

_LONG_RESULT = 8192
_SHORT = 256
_LONGEST_SUMMARY = 8192

_INSTRUCTION = """\
The conversation above is about to be replaced by a summary, which you write now. Use no tool.
Keep all that you need to carry on without it: what the user asked for, in their own words where \
those matter; decisions and constraints; the files, commands and facts involved; errors and how \
they were mended; what is done, what is under way, and the very next step."""
_SUMMARY = "This conversation began earlier. Here is your summary of it so far:\n\n{}"


def context_tokens(transcript: Transcript, overhead: int) -> int:
    """How large the next prompt will be. `overhead` is the system prompt and the tools."""
    estimate = overhead + transcript.tokens
    if transcript.measured is None:
        return estimate
    counted, estimated_then = transcript.measured
    return max(estimate, counted + transcript.tokens - estimated_then)


def visible_to(model: Model, transcript: Transcript) -> list[ChatMessage]:
    if transcript.has_images and not model.info.images:
        return [without_images(message) for message in transcript.messages]
    return list(transcript.messages)


class Compactor:
    """`frame` is the step's prompt without its messages, so that the provider's cache hits."""

    def __init__(self, job: Job, model: Model, frame: Prompt, overhead: int) -> None:
        self._job = job
        self._transcript = job.transcript
        self._model = model
        self._frame = frame
        self._overhead = overhead

    async def make_room(self) -> None:
        window = self._model.info.context_window
        if window is not None and self._is_full(window):
            await self._compact(window)

    async def recover_from_overflow(self) -> bool:
        """Whether the prompt has become smaller. What was refused shows how much fits at most."""
        before = self._transcript.tokens
        refused = self._overhead + before
        await self._compact(min(self._model.info.context_window or refused, refused), force=True)
        return self._transcript.tokens < before

    async def summarise_all(self) -> None:
        """But for the last message, which asked for it."""
        window = self._model.info.context_window or 8 * _LONGEST_SUMMARY
        while await self._summarise(window, 1):
            pass

    def _is_full(self, window: int) -> bool:
        return context_tokens(self._transcript, self._overhead) > window * _FULL

    async def _compact(self, window: int, *, force: bool = False) -> None:
        before = self._transcript.tokens
        spared = self._newest(window * _SPARED)
        self._trim(_LONG_RESULT, spared)
        if force or self._is_full(window):
            while await self._summarise(window, spared):
                pass
        if self._is_full(window):  # The newest results are too much by themselves.
            self._trim(self._share_of_a_result(window), 0)
        if self._transcript.tokens < before:
            await self._job.turn.emit(Notice("The conversation was compacted to fit the model."))

    def _newest(self, tokens: float) -> int:
        """How many of the last messages fit, at least one, with no result parted from its call."""
        messages = self._transcript.messages
        start = len(messages) - 1
        tokens -= tokens_in(messages[start])
        while start and (tokens := tokens - tokens_in(messages[start - 1])) >= 0:
            start -= 1
        cuts = [i for i, message in enumerate(messages) if not isinstance(message, ToolMessage)]
        return len(messages) - next((cut for cut in cuts if cut >= start), cuts[-1])

    def _trim(self, limit: int, spared: int) -> None:
        messages = self._transcript.messages
        older = messages[: len(messages) - spared]
        if any(isinstance(m, ToolMessage) and len(m.text) > limit for m in older):
            notes.Trimmed(limit, spared).add_to(self._job.turn)

    def _share_of_a_result(self, window: int) -> int:
        """How many characters each may keep, if all are to take about a quarter of the context."""
        lengths = [len(m.text) for m in self._transcript.messages if isinstance(m, ToolMessage)]
        limit = _LONG_RESULT
        while limit > _SHORT and sum(min(length, limit) for length in lengths) > window:
            limit //= 2
        return limit

    async def _summarise(self, window: int, spared: int) -> bool:
        """Summarise what is not spared, or as much of it as fits. True if some is left to do."""
        job, transcript = self._job, self._transcript
        goal = len(transcript.messages) - spared
        source = visible_to(self._model, transcript)[:goal]
        kept = _tokens(list(transcript.briefings.values()))
        while _tokens(source) > kept:
            if (summary := await self._ask_for_summary(source, window)) is None:
                source = _less_of(source, kept)
                continue
            text = _SUMMARY.format(summary)
            saved = (
                _tokens(transcript.messages[: len(source)]) - kept - _tokens([UserMessage(text)])
            )
            if not summary or saved <= 0:
                return False
            request = 0 if transcript.round is None else tokens_in(transcript.round.request)
            repeat_request = request < min(saved, window * _SPARED)
            rest = len(transcript.messages) - len(source)
            notes.Compacted(text, rest, repeat_request).add_to(job.turn)
            await job.turn.checkpoint()
            return len(source) < goal
        return False

    async def _ask_for_summary(self, source: Sequence[ChatMessage], window: int) -> str | None:
        """None if the source does not fit the model."""
        messages = [*source, UserMessage(_INSTRUCTION)]
        longest = min(_LONGEST_SUMMARY, max(window // 8, 64))
        declared = self._model.info.context_window
        if declared is not None and self._overhead + _tokens(messages) + longest > declared:
            return None  # Some servers would not refuse it, but cut it.
        prompt = replace(
            self._frame, messages=messages, max_tokens=longest, reasoning_effort="none"
        )
        try:
            completion = await self._model.complete(prompt)
        except ContextOverflow:
            return None
        if completion.usage is not None:
            self._job.spend(completion.usage)
        if (text := completion.message.text) and completion.finish_reason in CUT_OFF:
            return f"{text}\n[The summary was cut off here.]"
        return text


def _tokens(messages: Sequence[ChatMessage]) -> int:
    return sum(map(tokens_in, messages))


def _less_of(source: list[ChatMessage], briefings: int) -> list[ChatMessage]:
    """Its first half by size. If the bulk is at its end, all of it abridged. At last, nothing."""
    half, size = (_tokens(source) + briefings) / 2, 0
    for index, message in enumerate(source):
        if size >= half and not isinstance(message, ToolMessage):
            return source[:index]
        size += tokens_in(message)
    longest = max(max(map(tokens_in, source)) // 2, _SHORT // 4)
    abridged = [_halved(message) if tokens_in(message) > longest else message for message in source]
    return abridged if _tokens(abridged) < size else []


def _halved(message: ChatMessage) -> ChatMessage:
    text = abridge(message.text, max(len(message.text) // 2, _SHORT))
    if isinstance(message, AssistantMessage):
        calls = tuple(replace(call, arguments="{}") for call in message.tool_calls)
        return AssistantMessage(text, "", calls)
    return without_images(replace(message, text=text))
