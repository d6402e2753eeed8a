"""Keeping a long conversation within the model's context. The log keeps the originals."""

from collections.abc import Sequence

from msgspec.structs import replace

from ..activity import Notice
from ..model import ChatMessage, ContextOverflow, Model, Prompt, ToolMessage, UserMessage
from . import notes
from .job import Job
from .prompting import tokens_in, without_images
from .transcript import Transcript

_FULL = 0.8
"""The share of the context at which compaction begins."""

_SPARED = 0.16
"""The share that the newest messages may keep as they are."""

_LONG_RESULT = 8192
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
            self._trim(min(_LONG_RESULT, max(window // spared, 200)), 0)
        if self._transcript.tokens < before:
            await self._job.turn.emit(Notice("The conversation was compacted to fit the model."))

    def _newest(self, tokens: float) -> int:
        """How many of the last messages fit, at least one, with no result parted from its call."""
        messages = self._transcript.messages
        start = len(messages) - 1
        tokens -= tokens_in(messages[start])
        while start and (tokens := tokens - tokens_in(messages[start - 1])) >= 0:
            start -= 1
        return len(messages) - _boundary(messages, start)

    def _trim(self, limit: int, spared: int) -> None:
        messages = self._transcript.messages
        older = messages[: len(messages) - spared]
        if any(isinstance(m, ToolMessage) and len(m.text) > limit for m in older):
            notes.Trimmed(limit, spared).add_to(self._job.turn)

    async def _summarise(self, window: int, spared: int) -> bool:
        """Summarise what is not spared, or as much of it as fits. True if some is left to do."""
        job, messages = self._job, visible_to(self._model, self._transcript)
        goal = end = len(messages) - spared
        kept = sum(map(tokens_in, self._transcript.briefings.values()))
        while sum(map(tokens_in, messages[:end])) > kept:
            prompt = replace(
                self._frame,
                messages=[*messages[:end], UserMessage(_INSTRUCTION)],
                max_tokens=min(_LONGEST_SUMMARY, max(window // 8, 64)),
                reasoning_effort="none",
            )
            try:
                completion = await self._model.complete(prompt)
            except ContextOverflow:
                end = _boundary(messages, end // 2)
                continue
            if completion.usage is not None:
                job.spend(completion.usage)
            summary = _SUMMARY.format(completion.message.text)
            saved = sum(map(tokens_in, messages[:end])) - kept - tokens_in(UserMessage(summary))
            if not completion.message.text or saved <= 0:
                return False
            round = self._transcript.round
            request = 0 if round is None else tokens_in(round.request)
            repeat_request = request < min(saved, window * _SPARED)
            notes.Compacted(summary, len(messages) - end, repeat_request).add_to(job.turn)
            await job.turn.checkpoint()
            return end < goal
        return False


def _boundary(messages: Sequence[ChatMessage], index: int) -> int:
    """The nearest place at or before this one where the history can be cut."""
    while index and isinstance(messages[index], ToolMessage):
        index -= 1
    return index
