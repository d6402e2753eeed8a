"""The half of a `Turn` that speaks: the reply, artifacts, progress, and the ways to end."""

from typing import NoReturn

import msgspec
import trio
from msgspec.structs import replace

from ..activity import Activity
from ..content import (
    Artifact,
    Content,
    Message,
    Metadata,
    Part,
    TextPart,
    agent_message,
    as_parts,
    new_id,
    plain_json,
    size_of,
)
from ..errors import UnsupportedContent
from ..events import REPLY, ArtifactUpdate
from ..kernel import MailboxFull, Ref
from ..lifecycle import PAUSED, TaskState
from ..tasks.messages import Brief, Emit, Outcome, Progress, Reins, TaskMail

MAX_OUTPUT_BYTES = 256 * 1024 * 1024


class TurnOver(RuntimeError):
    """A `Turn` was used after it had ended."""


class Voice:
    def __init__(self, task: Ref[TaskMail], brief: Brief, reins: Reins) -> None:
        self._task = task
        self._reins = reins
        self._earlier = brief.reply[: brief.record.reply_before_turn]
        self._said = [brief.reply[len(self._earlier) :]] if brief.resumed else []
        self._reply_length = len(brief.reply)
        self._last_chunk: ArtifactUpdate | None = None
        self._output_bytes = 0
        self._over = False

    @property
    def reply(self) -> str:
        """The task's reply so far, including what was said before a pause."""
        return self._earlier + self.said

    @property
    def said(self) -> str:
        """This turn's share of the reply."""
        return "".join(self._said)

    async def say(self, text: str) -> None:
        """Append to the reply. Followers get it at once."""
        self._count(_checked_length(text))
        update = ArtifactUpdate(Artifact(REPLY, (TextPart(text),), REPLY), True)
        if self._said:
            await self._task.tell(update)
        else:
            await self._tell_without_yielding(update)
        self._said.append(text)
        self._reply_length += len(text)
        self._last_chunk = update

    async def restate(self, text: str = "") -> None:
        """Replace all that this turn has said, as when a model's attempt has to start over."""
        self._count(_checked_length(text))
        whole = self._earlier + text
        await self._task.tell(ArtifactUpdate(Artifact(REPLY, (TextPart(whole),), REPLY)))
        self._said, self._reply_length, self._last_chunk = [text], len(whole), None

    async def emit(self, activity: Activity) -> None:
        """Tell followers what the agent is doing: a thought, a tool call, a plan."""
        self._count(0)
        if not isinstance(activity, Activity):
            raise TypeError(f"expected an activity, got {type(activity).__name__}")
        await self._task.tell(Emit(activity, len(msgspec.json.encode(activity))))

    async def artifact(
        self,
        name: str,
        *content: Content,
        append: bool = False,
        last: bool | None = None,
        description: str | None = None,
        metadata: Metadata | None = None,
    ) -> None:
        """Give the task a result under this name, replacing any that has it.

        To send one in chunks, pass `append=True` each time and `last=True` the last time.
        """
        if not _checked_length(name) or name == REPLY:
            raise ValueError(f"an artifact cannot be named {name!r}; `say` writes the reply")
        if not content:
            raise ValueError(f"artifact {name!r} needs at least one part")
        parts = as_parts(content)
        self._count(size_of(parts) + _checked_length(description or ""))
        metadata = plain_json(dict(metadata), "metadata") if metadata else None
        artifact = Artifact(name, parts, name, description, metadata)
        await self._task.tell(
            ArtifactUpdate(artifact, append, not append if last is None else last)
        )

    async def status(self, *content: Content) -> None:
        """Report progress. It is the task's status message until the next one."""
        self._count(0)
        await self._task.tell(Progress(_message(content)))

    async def require_input(self, *question: Content) -> NoReturn:
        """End the turn with a question. The answer calls the agent again, on the same task."""
        await self._end(Outcome(TaskState.INPUT_REQUIRED, _message(question)))

    async def require_auth(self, *request: Content) -> NoReturn:
        """Like `require_input`, for credentials or consent."""
        await self._end(Outcome(TaskState.AUTH_REQUIRED, _message(request)))

    async def complete(self, *status: Content) -> NoReturn:
        """End the turn as returning does, but with a last status message."""
        await self._end(Outcome(TaskState.COMPLETED, _message(status)))

    async def reject(self, *reason: Content) -> NoReturn:
        """End the task as one that this agent will not do."""
        await self._end(Outcome(TaskState.REJECTED, _message(reason)))

    async def refuse_content(self, reason: str) -> NoReturn:
        """`reject`, for a part that the agent cannot take. A blocking send gets that error."""
        message = coded(agent_message(reason), "unsupported_content")
        await self._end(Outcome(TaskState.REJECTED, message, refusal=UnsupportedContent(reason)))

    async def fail(self, *reason: Content, code: str | None = None) -> NoReturn:
        """End the task as one that went wrong. `code` goes in the message's metadata."""
        await self._end(Outcome(TaskState.FAILED, coded(_message(reason), code)))

    async def respond(self, *content: Content) -> NoReturn:
        """Complete the task with this reply. A blocking send gets it as a message, not a task."""
        message = _message(content)
        alone = not (self._output_bytes or self._reply_length)
        if message.text:
            await self.say(message.text)
        if others := [part for part in message.parts if not isinstance(part, TextPart)]:
            await self.artifact("attachments", *others)
        # A message could not carry what was said before it.
        await self._end(Outcome(TaskState.COMPLETED, direct=message if alone else None))

    async def _end(self, outcome: Outcome) -> NoReturn:
        self._count(0)
        self._mark_sole_chunk()
        self._reins.end(outcome)
        await trio.lowlevel.checkpoint()
        raise TurnOver("the turn has ended")  # Only reached inside a shield.

    async def _tell_without_yielding(self, update: ArtifactUpdate) -> None:
        """Gives a turn that ends with its first chunk the chance to mark that chunk as the last."""
        await trio.lowlevel.checkpoint_if_cancelled()
        try:
            self._task.tell_nowait(update)
        except MailboxFull:
            await self._task.tell(update)

    def _count(self, size: int) -> None:
        if self._over:
            raise TurnOver("the turn has ended")
        self._output_bytes += size
        if self._output_bytes > MAX_OUTPUT_BYTES:
            raise ValueError(f"a turn may put out {MAX_OUTPUT_BYTES >> 20} MiB at most")

    def _mark_sole_chunk(self) -> None:
        if len(self._said) == 1 and not self._earlier:
            self._reins.sole_chunk = self._last_chunk

    def _close(self, outcome: Outcome) -> Message | None:
        """Refuse further use, and give the turn's side of the conversation."""
        self._over = True
        self._mark_sole_chunk()
        if outcome.direct is not None:
            return outcome.direct
        parts: tuple[Part, ...] = (TextPart(said),) if (said := self.said) else ()
        if outcome.message is not None and outcome.state in PAUSED:
            parts += outcome.message.parts
        return Message(new_id(), "agent", parts) if parts else None


def coded(message: Message, code: str | None) -> Message:
    """A status message that also tells programs why."""
    return replace(message, metadata={"code": code}) if code else message


def _checked_length(text: str) -> int:
    if not isinstance(text, str):
        raise TypeError(f"expected a str, got {type(text).__name__}")
    # Encoding refuses lone surrogates, which neither a store nor a client could take.
    return len(text) if text.isascii() else len(text.encode())


def _message(content: tuple[Content, ...]) -> Message:
    if not content:
        raise ValueError("a message needs at least one part")
    return agent_message(*content)
