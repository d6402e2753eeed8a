"""One session that an editor has open. Its prompts come one at a time, and each runs as a task."""

from contextlib import suppress

import trio
from msgspec.structs import replace

from tercet.actors import activity as acts
from tercet.actors.agent.desk import Desk
from tercet.actors.agent.prompting import title_for
from tercet.actors.agent.replay import replay
from tercet.actors.content import Message, TextPart, agent_message
from tercet.actors.errors import ApprovalNotFound, TaskNotCancelable, TaskNotFound
from tercet.actors.events import Event, StatusUpdate
from tercet.actors.kernel import ActorError, Refused, open_plain_nursery
from tercet.actors.lifecycle import PAUSED, TaskState
from tercet.actors.storage.records import SessionKey, SessionOptions

from ..jsonrpc import INTERNAL_ERROR, INVALID_PARAMS, RpcError
from ..peer import Peer
from . import asking, commands, options, wire
from .backend import Backend
from .rendering import Question, Renderer

_STOP_REASONS: dict[str, wire.StopReason] = {
    "max_tokens": "max_tokens",
    "token_budget": "max_tokens",
    "max_steps": "max_turn_requests",
    "repeats": "max_turn_requests",
    "refusal": "refusal",
}


class Session:
    def __init__(
        self,
        backend: Backend,
        peer: Peer,
        client: wire.ClientCapabilities,
        key: SessionKey,
        desk: Desk,
    ) -> None:
        self._id = key.context_id
        self._backend = backend
        self._hub = backend.hub
        self._peer = peer
        self._client = client
        self._key = key
        self._desk = desk
        self._task_id: str | None = None
        """The running task, or the paused one that the next prompt answers."""
        self._renderer = Renderer(self._id, client, hold=False)
        self._earlier_children: set[str] = set()
        self._asking: dict[tuple[str, str], trio.CancelScope] = {}
        self._notices: set[str] = set()
        self._last_notices: set[str] = set()
        self._shown = SessionOptions()
        """The options as the editor knows them."""
        self._titling = trio.StrictFIFOLock()

    def has_child(self, id: str) -> bool:
        return id in self._earlier_children or id in self._renderer.child_ids

    # Options, commands and history.

    async def config_options(self, id: str | None = None, value: str = "") -> list[wire.Select]:
        """All of them, after setting one if `id` is given."""
        self._shown = await options.choose(self._backend, self._key, self._desk, id, value)
        return options.describe(self._backend, self._shown, self._desk.mode)

    async def set_title(self, title: str) -> None:
        async with self._titling:
            await self._retitle(title)

    async def _retitle(self, title: str) -> None:
        await self._hub.configure(self._key, {"title": title})
        self._shown = replace(self._shown, title=title)
        await self._tell(wire.Title(title))

    async def announce_commands(self) -> None:
        if available := await commands.available(self._backend, self._desk.workspace):
            await self._tell(wire.Commands(available))

    async def replay(self) -> None:
        for event in replay(await self._hub.read_log(self._key)):
            await self._show(event)

    async def _tell_of_options(self, first_words: str) -> None:
        """An agent function may have changed them, and need not give its session a title."""
        async with self._titling:
            chosen, shown = await self._hub.configure(self._key, {}), self._shown
            if (title := chosen.title or title_for(first_words)) and title != shown.title:
                await self._retitle(title)
        if (chosen.model, chosen.reasoning_effort) != (shown.model, shown.reasoning_effort):
            await self._tell(wire.ConfigOptions(await self.config_options()))

    # Prompts.

    async def run(self, prompt: Message, cancelled: trio.Event) -> wire.StopReason:
        """Return once the turn has stopped and all its updates are posted."""
        if cancelled.is_set():
            return "cancelled"
        try:
            reason = await self._run(prompt, cancelled)
            if not self._backend.has_tools:
                await self._tell_of_options(prompt.text)
            if not cancelled.is_set():
                return reason
        except (RpcError, Refused, ActorError):
            if not cancelled.is_set():  # A cancel outranks a failure.
                raise
        await self._drop_task()
        return "cancelled"

    async def _run(self, prompt: Message, cancelled: trio.Event) -> wire.StopReason:
        message = await self._apply_command(prompt)
        if self._task_id is not None and not await self._is_paused(self._task_id):
            await self._drop_task()  # Its question has expired, or was settled by someone else.
        while message is not None and not cancelled.is_set():
            status = await self._converse(message, cancelled)
            if status.state not in PAUSED:
                return await self._stop_reason(status)
            message = await self._put_question(status, cancelled)
        return "end_turn"

    async def _is_paused(self, task_id: str) -> bool:
        with suppress(TaskNotFound):
            return (await self._hub.get(self._key.owner, task_id)).state in PAUSED
        return False

    async def _apply_command(self, message: Message) -> Message | None:
        """The message for the agent, if there is anything for it to do."""
        name, rest = commands.parse(message.text)
        known = await commands.available(self._backend, self._desk.workspace) if name else []
        if name not in [command.name for command in known]:
            return message
        if name == "board":
            board = self._hub.board(self._key.owner.caller, self._desk.board, "editor")
            await self._show(agent_message(await commands.show_board(board, rest)))
            return None
        await self._drop_task()  # A command is no answer to a question.
        wish = {"compact": True} if name == "compact" else {"skill": name}
        return replace(message, request_metadata={"tercet": wish})

    async def abandon_task(self) -> None:
        if self._task_id is not None:
            with suppress(TaskNotCancelable, TaskNotFound):
                await self._hub.cancel(self._key.owner, self._task_id)

    async def _drop_task(self) -> None:
        if self._task_id is not None:
            with suppress(Refused, ActorError):
                await self.abandon_task()
            self._task_id = None
            await self._show(StatusUpdate(TaskState.CANCELED, 0))

    async def _converse(self, message: Message, cancelled: trio.Event) -> StatusUpdate:
        """Send a message, and show its task's events until that ends or pauses."""
        submission = self._hub.prepare(
            self._key.owner, message, self._id, self._task_id, attended=True, board=self._desk.board
        )
        if self._task_id is None:
            self._begin_task(submission.task_id)
        last = None
        try:
            async with self._hub.stream(submission) as events, open_plain_nursery() as nursery:
                nursery.start_soon(self._abandon_when, cancelled)
                async for last in events:
                    for question in await self._show(last):
                        if self._backend.approves:
                            scope = trio.CancelScope()
                            self._asking[question.session_id, question.call.tool_call_id] = scope
                            nursery.start_soon(self._seek_permission, question, cancelled, scope)
                nursery.cancel_scope.cancel()
        except Exception:
            await self._drop_task()
            raise
        finally:
            self._asking.clear()
        assert isinstance(last, StatusUpdate)
        if last.state not in PAUSED:
            self._task_id = None
        return last

    def _begin_task(self, task_id: str) -> None:
        self._task_id = task_id
        self._last_notices, self._notices = self._notices, set()
        self._earlier_children.update(self._renderer.child_ids)
        hold = self._backend.settings.text == "committed"
        self._renderer = Renderer(self._id, self._client, hold=hold)

    async def _abandon_when(self, cancelled: trio.Event) -> None:
        await cancelled.wait()
        await self.abandon_task()

    async def _tell(self, update: wire.AnyUpdate) -> None:
        await self._peer.notify("session/update", wire.Notification(self._id, update))

    async def _show(self, event: Event | Message) -> list[Question]:
        if isinstance(event, acts.Notice) and not event.retry:
            known = event.text in self._notices or event.text in self._last_notices
            self._notices.add(event.text)
            if known:  # Such as a dead server, which each turn finds anew.
                return []
        questions = []
        for output in self._renderer.render(event):
            if isinstance(output, Question):
                questions.append(output)
                continue
            if isinstance(update := output.update, wire.ToolCallUpdate):
                self._stop_asking_if_decided(output.session_id, update)
            await self._peer.notify("session/update", output)
        return questions

    def _stop_asking_if_decided(self, session_id: str, update: wire.ToolCallUpdate) -> None:
        """An operator may have answered, or the call been given up."""
        key = session_id, update.tool_call_id
        if update.status not in (None, "pending") and key in self._asking:
            self._asking.pop(key).cancel()

    async def _seek_permission(
        self, question: Question, cancelled: trio.Event, scope: trio.CancelScope
    ) -> None:
        with scope, suppress(ApprovalNotFound):
            decision = await asking.ask_permission(self._peer, question)
            if decision is None:
                # Its `session/cancel` may come later, and a rejection would let the turn go on.
                cancelled.set()
            elif not cancelled.is_set():
                for notification in question.settle(allowed=decision != "reject"):
                    self._peer.notify_nowait("session/update", notification)
                await self._hub.decide(question.approval.id, decision)

    async def _put_question(self, status: StatusUpdate, cancelled: trio.Event) -> Message | None:
        """The answer, if the editor can ask for one now. Otherwise the next prompt is it."""
        question, answer = status.message, None
        assert question is not None
        # A form holds only text, and must never ask for a secret.
        fits = all(isinstance(part, TextPart) for part in question.parts)
        if self._client.forms and fits and status.state is TaskState.INPUT_REQUIRED:
            answer = await asking.elicit(self._peer, self._id, question.text, cancelled)
        if answer is None and not cancelled.is_set():
            await self._show(question)
        return answer

    async def _stop_reason(self, status: StatusUpdate) -> wire.StopReason:
        message = status.message
        code = (message.metadata or {}).get("code") if message is not None else None
        if status.state is TaskState.CANCELED:
            return "cancelled"
        if status.state is TaskState.COMPLETED:
            if message is not None and message.text not in self._notices:
                await self._show(message)
            return "end_turn"
        reason = (message and message.text) or f"The turn ended as {status.state}."
        if code == "unsupported_content":
            raise RpcError(INVALID_PARAMS, reason)
        if status.state is TaskState.REJECTED or code in _STOP_REASONS:
            await self._tell(self._renderer.notice(reason))
            return _STOP_REASONS.get(str(code), "refusal")
        can_sign_in = self._backend.sign_in is not None and self._client.terminal_auth
        raise RpcError(
            wire.AUTH_REQUIRED if code == "no_key" and can_sign_in else INTERNAL_ERROR, reason
        )
