"""What an agent function is given: one message, its conversation, and the means to answer."""

from typing import Any, NoReturn

import trio

from ..content import (
    Artifact,
    Content,
    DataPart,
    FilePart,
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
from ..events import REPLY, ArtifactUpdate
from ..kernel import MailboxFull, Ref
from ..lifecycle import PAUSED, TaskState
from ..model import Models
from ..storage.records import SessionKey
from ..tasks.messages import Brief, Outcome, Progress, Reins, TaskMail
from .conversation import Conversation

MAX_OUTPUT_BYTES = 256 * 1024 * 1024


class TurnOver(RuntimeError):
    """A `Turn` was used after it had ended."""


class Turn:
    """One call of an agent function. Returning completes the task, and raising fails it."""

    def __init__(
        self,
        session: SessionKey,
        conversation: Conversation,
        task_id: str,
        task: Ref[TaskMail],
        brief: Brief,
        reins: Reins,
        models: Models,
    ) -> None:
        self.task_id = task_id
        self.context_id = session.context_id
        self.caller = session.owner.caller
        self.message = brief.message
        self.models = models
        self._conversation = conversation
        self._task = task
        self._brief = brief
        self._reins = reins
        self._said: list[str] = []
        self._last_chunk: ArtifactUpdate | None = None
        self._output_bytes = 0
        self._over = False

    @property
    def text(self) -> str:
        """The message's text parts, one to a line."""
        return self.message.text

    @property
    def parts(self) -> tuple[Part, ...]:
        return self.message.parts

    @property
    def files(self) -> list[FilePart]:
        return [part for part in self.parts if isinstance(part, FilePart)]

    @property
    def data(self) -> list[Any]:
        """The value of each data part."""
        return [plain_json(part.data, "data") for part in self.parts if isinstance(part, DataPart)]

    @property
    def metadata(self) -> Metadata:
        """The message's metadata, over that of the request which carried it."""
        return {**(self._brief.metadata or {}), **(self.message.metadata or {})}

    @property
    def history(self) -> list[Message]:
        """The context's earlier messages and replies, without failed and rejected turns."""
        return list(self._conversation.history)

    @property
    def state(self) -> dict[str, Any]:
        """A JSON object for this context to keep, stored with the end of the turn."""
        return self._conversation.state

    @property
    def reply(self) -> str:
        """The task's reply so far, including what was said before a pause."""
        return self._brief.reply + "".join(self._said)

    async def say(self, text: str) -> None:
        """Append to the reply. Followers get it at once."""
        self._count(_checked_length(text))
        update = ArtifactUpdate(Artifact(REPLY, (TextPart(text),), REPLY), True)
        if self._said:
            await self._task.tell(update)
        else:
            await self._tell_without_yielding(update)
        self._said.append(text)
        self._last_chunk = update

    async def restate(self, text: str = "") -> None:
        """Replace all that this turn has said, as when a model's attempt has to start over."""
        self._count(_checked_length(text))
        whole = Artifact(REPLY, (TextPart(self._brief.reply + text),), REPLY)
        await self._task.tell(ArtifactUpdate(whole))
        self._said, self._last_chunk = [text], None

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

    async def fail(self, *reason: Content) -> NoReturn:
        """End the task as one that went wrong."""
        await self._end(Outcome(TaskState.FAILED, _message(reason)))

    async def respond(self, *content: Content) -> NoReturn:
        """Complete the task with this reply. A blocking send gets it as a message, not a task."""
        message = _message(content)
        alone = not (self._output_bytes or self._brief.reply)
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
        if len(self._said) == 1 and not self._brief.reply:
            self._reins.sole_chunk = self._last_chunk

    def _close(self, outcome: Outcome) -> Message | None:
        """Refuse further use, and give the turn's side of the conversation."""
        self._over = True
        self._mark_sole_chunk()
        if outcome.direct is not None:
            return outcome.direct
        parts: tuple[Part, ...] = (TextPart(said),) if (said := "".join(self._said)) else ()
        if outcome.message is not None and outcome.state in PAUSED:
            parts += outcome.message.parts
        return Message(new_id(), "agent", parts) if parts else None


def _checked_length(text: str) -> int:
    if not isinstance(text, str):
        raise TypeError(f"expected a str, got {type(text).__name__}")
    # Encoding refuses lone surrogates, which neither a store nor a client could take.
    return len(text) if text.isascii() else len(text.encode())


def _message(content: tuple[Content, ...]) -> Message:
    if not content:
        raise ValueError("a message needs at least one part")
    return agent_message(*content)
