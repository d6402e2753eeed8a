"""A task's events as session updates."""

from collections.abc import Iterable, Iterator

from msgspec import Struct

from tercet.actors import activity as acts
from tercet.actors.content import Message, new_id
from tercet.actors.events import REPLY, ArtifactUpdate, Event, StatusUpdate, Task
from tercet.actors.lifecycle import PAUSED, TaskState

from . import wire
from .prompts import as_block
from .speech import Transcriber
from .tool_calls import ToolCalls

_STOP_REASONS = {
    TaskState.COMPLETED: "end_turn",
    TaskState.CANCELED: "cancelled",
    TaskState.REJECTED: "refusal",
}


class Question(Struct):
    """An approval, ready to be put to the user."""

    session_id: str
    call: wire.ToolCallFields
    approval: acts.Approval
    calls: ToolCalls

    def settle(self, *, allowed: bool) -> list[wire.Notification]:
        """A proposal that belongs to no tool call is over once it has been decided."""
        if self.approval.call_id is not None:
            return []
        update = self.calls.end(self.call.tool_call_id, "completed" if allowed else "failed")
        return [wire.Notification(self.session_id, update)]


Output = wire.Notification | Question


class Renderer:
    """For one task of a session, or of a subagent that the editor shows as a session."""

    def __init__(self, session_id: str, client: wire.ClientCapabilities, *, hold: bool) -> None:
        self._session_id = session_id
        self._client = client
        self._hold = hold
        self._speech = Transcriber(hold=hold)
        self._calls = ToolCalls(terminals=client.terminal_output)
        self._children: dict[str, Renderer] = {}
        self._running: set[str] = set()
        self._artifact_ids: dict[str, str] = {}

    @property
    def child_ids(self) -> Iterator[str]:
        for id, child in self._children.items():
            yield id
            yield from child.child_ids

    def render(self, event: Event | Message) -> Iterator[Output]:
        speech = self._speech
        match event:
            case ArtifactUpdate(artifact, append) if artifact.id == REPLY:
                yield from self._tell((speech.say if append else speech.restate)(artifact.text))
            case acts.Thought(text):
                yield from self._tell(speech.think(text))
            case acts.Notice(retry=True):
                yield from self._tell(speech.abandon())
            case acts.Delegated():
                yield from self._subagent(event)
            case Task() | acts.Waiting() | StatusUpdate(TaskState.SUBMITTED):
                pass
            case StatusUpdate(TaskState.WORKING, _, message):
                if message is not None:
                    yield from self._tell(speech.commit())
                    yield from self._tell(
                        [wire.ThoughtChunk(as_block(p), message.id) for p in message.parts]
                    )
            case StatusUpdate(state):
                yield from self.finish(state)
            case _:
                yield from self._tell(speech.commit())
                yield from self._between_messages(event)

    def finish(self, state: str) -> Iterator[Output]:
        """Leave nothing open. At a pause, the call that asks stays open for the answer."""
        # The words of a failed attempt have been taken back by now, but its thoughts have not.
        failed_after_speaking = state != TaskState.CANCELED and self._speech.holds_words
        if state == TaskState.COMPLETED or state in PAUSED or failed_after_speaking:
            yield from self._tell(self._speech.commit())
        for id in list(self._running):
            yield from self._child_state(id, TaskState.CANCELED)
        if state not in PAUSED:
            yield from self._tell(self._calls.close())

    def notice(self, text: str) -> wire.Update:
        if self._client.notices:
            return wire.Notice("warning", text)
        return wire.MessageChunk(wire.Text(f"\n\n> {text}\n\n"), new_id())

    def _between_messages(self, event: object) -> Iterator[Output]:
        match event:
            case Message(id, role, parts):
                kind = wire.UserChunk if role == "user" else wire.MessageChunk
                yield from self._tell([kind(as_block(part), id) for part in parts])
            case ArtifactUpdate(artifact, append):
                id = (append and self._artifact_ids.get(artifact.id)) or new_id()
                self._artifact_ids[artifact.id] = id
                yield from self._tell([wire.MessageChunk(as_block(p), id) for p in artifact.parts])
            case acts.Plan(todos):
                entries = [wire.PlanEntry(todo.content, "medium", todo.status) for todo in todos]
                yield from self._tell([wire.Plan(entries)])
            case acts.UsageReport(_, used, int(size)):
                yield from self._tell([wire.Usage(used, size)])
            case acts.Titled(title):
                yield from self._tell([wire.Title(title)])
            case acts.Notice(text) if text:
                yield from self._tell([self.notice(text)])
            case _:
                yield from self._tool(event, "", "")

    def _tool(self, event: object, prefix: str, label: str) -> Iterator[Output]:
        match event:
            case acts.ToolUpdate(id):
                yield from self._tell([self._calls.update(prefix + id, event, label)])
            case acts.ToolOutput(id, text):
                yield from self._tell(self._calls.output(prefix + id, text))
            case acts.Approval():
                call, updates = self._calls.proposal(
                    prefix + (event.call_id or event.id), event, label
                )
                yield from self._tell(updates)
                yield Question(self._session_id, call, event, self._calls)
            case acts.Delegated(name, task_id, activity=inner):
                yield from self._tool(inner, f"{task_id}/", f"{label}[{name}] ")

    def _subagent(self, news: acts.Delegated) -> Iterator[Output]:
        if self._client.subagents is None:
            yield from self._tool(news, "", "")
            return
        id = news.task_id
        active = news.state in (None, TaskState.SUBMITTED, TaskState.WORKING)
        if id not in self._children or (active and id not in self._running):
            self._children.setdefault(id, Renderer(id, self._client, hold=self._hold))
            self._running.add(id)
            yield from self._tell([wire.Subagent(id, {"state": "running"}, news.name)])
        child = self._children[id]
        if news.prompt is not None:
            prompt = wire.SessionMessage(new_id(), self._session_id, id, [wire.Text(news.prompt)])
            yield from child._tell([prompt])
        if news.text is not None:
            yield from child._tell(child._speech.say(news.text))
        if news.activity is not None:
            yield from child.render(news.activity)
        if not active:
            yield from self._child_state(id, TaskState(news.state or ""))

    def _child_state(self, id: str, state: TaskState) -> Iterator[Output]:
        self._running.discard(id)
        yield from self._children[id].finish(state)
        idle = {"state": "idle", "stopReason": _STOP_REASONS.get(state, "error")}
        yield from self._tell(
            [wire.Subagent(id, {"state": "requires_action"} if state in PAUSED else idle)]
        )

    def _tell(self, updates: Iterable[wire.AnyUpdate]) -> list[Output]:
        return [wire.Notification(self._session_id, update) for update in updates]
