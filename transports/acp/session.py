"""One session that an editor has open. Its prompts run one at a time, each as a task."""

from contextlib import suppress
from typing import Any

import trio
from msgspec.structs import replace

from tercet.actors import activity as acts
from tercet.actors.agent.desk import Desk
from tercet.actors.agent.replay import replay
from tercet.actors.content import Message, TextPart, agent_message, new_id
from tercet.actors.errors import ApprovalNotFound, TaskNotCancelable, TaskNotFound
from tercet.actors.events import Event, StatusUpdate
from tercet.actors.kernel import open_plain_nursery
from tercet.actors.lifecycle import PAUSED, TaskState
from tercet.actors.storage.records import SessionKey

from ..jsonrpc import INTERNAL_ERROR, INVALID_PARAMS, RpcError
from ..peer import Peer
from . import commands, options, wire
from .backend import Backend
from .rendering import Question, Renderer

_STOP_REASONS: dict[str, wire.StopReason] = {
    "max_tokens": "max_tokens",
    "token_budget": "max_tokens",
    "max_steps": "max_turn_requests",
    "repeats": "max_turn_requests",
    "refusal": "refusal",
}
_DECISIONS: dict[str | None, acts.Decision] = {"allow-once": "allow", "allow-always": "always"}
_ANSWER_FORM = {
    "type": "object",
    "properties": {"answer": {"type": "string", "title": "Answer"}},
    "required": ["answer"],
}


class Prompt:
    def __init__(self, message: Message, after: "Prompt | None") -> None:
        self.message = message
        self.after = after
        self.cancelled = trio.Event()
        self.answered = trio.Event()


class Session:
    def __init__(
        self,
        backend: Backend,
        peer: Peer,
        client: wire.ClientCapabilities,
        key: SessionKey,
        desk: Desk,
    ) -> None:
        self.id = key.context_id
        self.child_ids: set[str] = set()
        self._backend = backend
        self._hub = backend.hub
        self._peer = peer
        self._client = client
        self._key = key
        self._desk = desk
        self._prompts: list[Prompt] = []
        self._task_id: str | None = None
        """The running task, or the paused one that the next prompt answers."""
        self._renderer = self._new_renderer()
        self._asking: dict[tuple[str, str], trio.CancelScope] = {}
        self._notices: set[str] = set()
        self._configuring = trio.StrictFIFOLock()

    def _new_renderer(self) -> Renderer:
        return Renderer(self.id, self._client, hold=self._backend.settings.text == "committed")

    # Options, commands and history.

    async def config_options(self, id: str | None = None, value: str = "") -> list[wire.Select]:
        """All of them, after setting one if `id` is given."""
        backend = self._backend
        async with self._configuring:
            chosen = await self._hub.configure(self._key, {})
            if id == "model" and value in options.model_names(backend, chosen):
                chosen = await self._hub.configure(self._key, {"model": value})
            elif id == "reasoning_effort" and value in options.efforts(backend, chosen):
                chosen = await self._hub.configure(self._key, {"reasoning_effort": value})
            elif id == "mode" and backend.has_tools and value in options.modes(backend):
                self._desk.mode = next(mode for mode in options.modes(backend) if mode == value)
            elif id is not None:
                problem = f"{value[:100]!r} is not a value of the option {id[:100]!r}"
                raise RpcError(INVALID_PARAMS, f"Invalid params: {problem}.")
            # What the editor shows must be what the model is sent.
            if (effort := options.effort(backend, chosen)) not in (None, chosen.reasoning_effort):
                chosen = await self._hub.configure(self._key, {"reasoning_effort": effort})
        return options.describe(backend, chosen, self._desk.mode)

    async def announce_commands(self) -> None:
        if self._backend.has_tools:
            update = wire.Commands(await commands.available(self._desk.workspace))
            await self._peer.notify("session/update", wire.Notification(self.id, update))

    async def replay(self) -> None:
        renderer = Renderer(self.id, self._client, hold=False)
        for event in replay(await self._hub.read_log(self._key)):
            for output in renderer.render(event):
                await self._peer.notify("session/update", output)

    # Prompts.

    def enqueue(self, message: Message) -> Prompt:
        prompt = Prompt(message, self._prompts[-1] if self._prompts else None)
        self._prompts.append(prompt)
        return prompt

    def cancel(self) -> None:
        for prompt in self._prompts:
            prompt.cancelled.set()

    def dequeue(self, prompt: Prompt) -> None:
        """Post its answer before awaiting again, so that the next one's updates follow that."""
        self._prompts.remove(prompt)
        prompt.after = None
        prompt.answered.set()

    async def wind_up(self) -> None:
        """Cancel everything, and return once it has stopped."""
        self.cancel()
        while self._prompts:
            await self._prompts[-1].answered.wait()

    async def abandon_task(self) -> None:
        if self._task_id is not None:
            with suppress(TaskNotCancelable, TaskNotFound):
                await self._hub.cancel(self._key.owner, self._task_id)

    async def run(self, prompt: Prompt) -> wire.StopReason:
        if prompt.after is not None:
            await prompt.after.answered.wait()
        if prompt.cancelled.is_set():
            return "cancelled"
        message: Message | None = await self._apply_command(prompt.message)
        while message is not None and not prompt.cancelled.is_set():
            status = await self._converse(message, prompt)
            if status.state not in PAUSED or status.message is None:
                return "cancelled" if prompt.cancelled.is_set() else await self._stop_reason(status)
            message = await self._put_question(status.message, prompt)
        if not prompt.cancelled.is_set():
            return "end_turn"
        await self._drop_task()
        return "cancelled"

    async def _apply_command(self, message: Message) -> Message | None:
        """The message for the agent, if there is anything for it to do."""
        name, rest = commands.parse(message.text) if self._backend.has_tools else ("", "")
        if name == "board":
            board = self._hub.board(self._key.owner.caller, self._desk.board, "editor")
            await self._show(agent_message(await commands.show_board(board, rest)))
            return None
        if name and name in [each.name for each in await commands.available(self._desk.workspace)]:
            await self._drop_task()  # A command is no answer to a question.
            wish = {"compact": True} if name == "compact" else {"skill": name}
            return replace(message, request_metadata={"tercet": wish})
        return message

    async def _drop_task(self) -> None:
        if self._task_id is not None:
            await self.abandon_task()
            await self._show(StatusUpdate(TaskState.CANCELED, 0))
            self._task_id = None

    async def _converse(self, message: Message, prompt: Prompt) -> StatusUpdate:
        """Send a message, and show its task's events until that ends or pauses."""
        if self._task_id is None:
            self._renderer = self._new_renderer()
        submission = self._hub.prepare(
            self._key.owner, message, self.id, self._task_id, attended=True, board=self._desk.board
        )
        self._task_id, last = submission.task_id, None
        try:
            async with self._hub.stream(submission) as events, open_plain_nursery() as nursery:
                nursery.start_soon(self._cancel_when_told, prompt)
                async for last in events:
                    for question in await self._show(last):
                        if self._backend.approves:
                            scope = trio.CancelScope()
                            self._asking[question.session_id, question.call.tool_call_id] = scope
                            nursery.start_soon(self._seek_permission, question, prompt, scope)
                nursery.cancel_scope.cancel()
        except Exception:
            with suppress(Exception):
                await self._drop_task()
            self._task_id = None
            raise
        finally:
            self._asking.clear()
            self.child_ids.update(self._renderer.child_ids)
        assert isinstance(last, StatusUpdate)
        if last.state not in PAUSED:
            self._task_id = None
        return last

    async def _cancel_when_told(self, prompt: Prompt) -> None:
        await prompt.cancelled.wait()
        await self.abandon_task()

    async def _show(self, event: Event | Message) -> list[Question]:
        if isinstance(event, acts.Notice) and not event.retry:
            if event.text in self._notices:  # Such as a dead server, which each turn finds anew.
                return []
            self._notices.add(event.text)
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
        if update.status != "pending" and key in self._asking:
            self._asking.pop(key).cancel()

    async def _seek_permission(
        self, question: Question, prompt: Prompt, scope: trio.CancelScope
    ) -> None:
        approval = question.approval
        choices = [wire.PermissionOption("allow-once", "Allow", "allow_once")]
        if approval.always is not None:
            name = f"Allow for this session: {approval.always}"
            choices.append(wire.PermissionOption("allow-always", name, "allow_always"))
        choices.append(wire.PermissionOption("reject-once", "Reject", "reject_once"))
        request = wire.RequestPermission(question.session_id, question.call, choices)
        with scope, suppress(ApprovalNotFound):
            try:
                answer = await self._peer.request(
                    "session/request_permission", request, wire.Permission
                )
            except RpcError:
                return await self._decide(approval, None)
            if answer.outcome.outcome == "cancelled":
                # Its `session/cancel` may come later, and a rejection would let the turn go on.
                return prompt.cancelled.set()
            offered = [choice.option_id for choice in choices]
            chosen = answer.outcome.outcome == "selected" and answer.outcome.option_id in offered
            await self._decide(approval, answer.outcome.option_id if chosen else None)

    async def _decide(self, approval: acts.Approval, option: str | None) -> None:
        await self._hub.decide(approval.id, _DECISIONS.get(option, "reject"))

    async def _put_question(self, question: Message, prompt: Prompt) -> Message | None:
        """The answer, if the editor can ask for one now. Otherwise the next prompt is it."""
        if self._client.forms:
            form: dict[str, Any] = {"mode": "form", "requestedSchema": _ANSWER_FORM}
            form |= {"sessionId": self.id, "message": question.text}
            elicited = None
            async with open_plain_nursery() as nursery:
                nursery.start_soon(_cancel_on, prompt.cancelled, nursery.cancel_scope)
                with suppress(RpcError):
                    elicited = await self._peer.request("elicitation/create", form, wire.Elicited)
                nursery.cancel_scope.cancel()
            if elicited is not None and elicited.action in ("accept", "decline"):
                given = (
                    (elicited.content or {}).get("answer") if elicited.action == "accept" else None
                )
                text = "(The user declined to answer.)" if given is None else str(given)
                return Message(new_id(), "user", (TextPart(text),))
        if not prompt.cancelled.is_set():
            await self._show(question)
        return None

    async def _stop_reason(self, status: StatusUpdate) -> wire.StopReason:
        message = status.message
        code = (message.metadata or {}).get("code") if message is not None else None
        if status.state is TaskState.CANCELED:
            return "cancelled"
        if status.state is TaskState.COMPLETED:
            if message is not None and message.text not in self._notices:
                await self._show(message)
            return "end_turn"
        reason = f"The turn ended as {status.state}." if message is None else message.text
        if code == "unsupported_content":
            raise RpcError(INVALID_PARAMS, reason)
        if status.state is TaskState.REJECTED or code in _STOP_REASONS:
            await self._show(acts.Notice(reason))
            self._notices.discard(reason)
            return _STOP_REASONS.get(str(code), "refusal")
        can_sign_in = self._backend.sign_in is not None and self._client.terminal_auth
        raise RpcError(
            wire.AUTH_REQUIRED if code == "no_key" and can_sign_in else INTERNAL_ERROR, reason
        )


async def _cancel_on(event: trio.Event, scope: trio.CancelScope) -> None:
    await event.wait()
    scope.cancel()
