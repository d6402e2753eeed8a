"""A running Tercet, as a program in the same process uses it."""

from collections.abc import Iterable, Sequence
from typing import TypedDict, Unpack

import trio
from msgspec.structs import replace

from tercet.actors.activity import Approval, Decision
from tercet.actors.board import Board
from tercet.actors.board.rules import DEFAULT_WORKSPACE
from tercet.actors.content import Content, Message, Metadata, as_parts, new_id, plain_json
from tercet.actors.events import Task
from tercet.actors.kernel import System
from tercet.actors.lifecycle import TaskState
from tercet.actors.sessions.turn import OptionChanges
from tercet.actors.storage.records import Owner, SessionKey, SessionOptions, TaskQuery
from tercet.actors.tasks.contents import snapshot_of
from tercet.actors.tasks.messages import Submission
from tercet.actors.tasks.subscription import Subscription
from tercet.transports.acp import Backend, SignIn, serve_acp
from tercet.transports.channels import Lines
from tercet.transports.http.access import DEFAULT_CALLER
from tercet.transports.http.asgi import App

DEFAULT_AGENT = "default"


class Addressing(TypedDict, total=False):
    context_id: str | None
    """The conversation to continue. Left out, a new one begins."""
    task_id: str | None
    """A paused task, whose question this answers."""
    caller: str
    metadata: Metadata | None


class Runtime:
    """Made by `open_runtime`. Tasks belong to it: cancelling a wait leaves its task running."""

    def __init__(self, system: System, editors: Backend, app: App, operator_token: str) -> None:
        self.system = system
        """The actor system. Your own actors can live in it too."""
        self.app = app
        """The ASGI app, for any trio server. It needs no lifespan, and works under a prefix."""
        self.operator_token = operator_token
        self._editors = editors
        self._hub = editors.hub
        self._agent = editors.owner.agent

    async def send(self, *content: Content, **to: Unpack[Addressing]) -> Task:
        """Send a message, and wait until its task ends or pauses."""
        return await self._hub.send(self._prepare(content, to))

    async def start(self, *content: Content, **to: Unpack[Addressing]) -> Task:
        """Send a message, and return as soon as it is stored."""
        return await self._hub.start(self._prepare(content, to))

    def stream(self, *content: Content, **to: Unpack[Addressing]) -> Subscription:
        """Send a message and follow its task: `async with runtime.stream(...) as events`."""
        return self._hub.stream(self._prepare(content, to))

    def subscribe(self, task_id: str, *, caller: str = DEFAULT_CALLER) -> Subscription:
        return self._hub.subscribe(Owner(self._agent, caller), task_id)

    async def get(self, task_id: str, *, caller: str = DEFAULT_CALLER) -> Task:
        return await self._hub.get(Owner(self._agent, caller), task_id)

    async def wait(self, task_id: str, *, caller: str = DEFAULT_CALLER) -> Task:
        """The task, once it has ended or paused."""
        async with self.subscribe(task_id, caller=caller) as events:
            async for _ in events:
                pass
            return await self.get(task_id, caller=caller)

    async def cancel(self, task_id: str, *, caller: str = DEFAULT_CALLER) -> Task:
        """Return once the task's turn, and all that it started, has stopped."""
        return await self._hub.cancel(Owner(self._agent, caller), task_id)

    async def tasks(
        self,
        *,
        context_id: str | None = None,
        state: TaskState | None = None,
        limit: int = 50,
        caller: str = DEFAULT_CALLER,
    ) -> list[Task]:
        """A caller's stored tasks, the last to change first."""
        owner = Owner(self._agent, caller)
        state = None if state is None else TaskState(state)
        query = TaskQuery(
            owner=owner, context_id=context_id, state=state, limit=limit, journals=True
        )
        return [snapshot_of(stored) for stored in (await self._hub.list(query)).tasks]

    async def configure(
        self, context_id: str, *, caller: str = DEFAULT_CALLER, **changes: Unpack[OptionChanges]
    ) -> SessionOptions:
        """Set a session's `model`, `reasoning_effort` or `title`, from its next step on.

        Returns them all, so with no changes it reads them.
        """
        session = SessionKey(Owner(self._agent, caller), context_id)
        return await self._hub.configure(session, changes)

    def board(
        self,
        workspace: str = DEFAULT_WORKSPACE,
        *,
        author: str | None = None,
        caller: str = DEFAULT_CALLER,
    ) -> Board:
        """A caller's blackboard. What is written through it bears the name `author`."""
        return self._hub.board(caller, workspace, caller if author is None else author)

    async def approvals(self) -> Sequence[Approval]:
        """What waits for a decision, oldest first. Each is also an event of its task."""
        return await self._hub.approvals()

    async def decide(self, approval_id: str, decision: Decision) -> None:
        await self._hub.decide(approval_id, decision)

    async def serve_acp(
        self, stream: trio.abc.Stream, *, sign_in: SignIn | None = None, notices: Sequence[str] = ()
    ) -> None:
        """Be the agent of the editor at the other end, until it leaves.

        That editor has this process's rights: it names the folders, and may start programs.
        `notices` are shown to its user in each session.
        """
        await serve_acp(replace(self._editors, sign_in=sign_in, notices=notices), Lines(stream))

    def hide(self, secrets: Iterable[str]) -> None:
        """Blank these too, besides the settings' own, in tool results and error messages."""
        self._hub.hide(secrets)

    async def drain(self, seconds: float) -> None:
        """Take no more work, and give running turns this long. Leaving the block does it too."""
        await self._hub.close(seconds)

    def _prepare(self, content: Sequence[Content], to: Addressing) -> Submission:
        if unknown := to.keys() - Addressing.__optional_keys__:
            raise TypeError(f"unexpected keyword argument {unknown.pop()!r}")
        if not content:
            raise ValueError("a message needs at least one part")
        metadata = plain_json(dict(to.get("metadata") or {}), "metadata") or None
        message = Message(new_id(), "user", as_parts(content), metadata)
        owner = Owner(self._agent, to.get("caller", DEFAULT_CALLER))
        return self._hub.prepare(owner, message, to.get("context_id"), to.get("task_id"))
