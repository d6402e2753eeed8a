"""One remote task, for a person or a script: its reply on stdout and all else on stderr."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tercet.actors.content import Artifact, FilePart, Message, Part, TextPart, media_type_of
from tercet.actors.events import REPLY, ArtifactUpdate, StatusUpdate, Task
from tercet.actors.lifecycle import ACTIVE, TaskState
from tercet.transports.a2a import RemoteEvent
from tercet.transports.a2a.client.reading import flowing_text
from tercet.transports.a2a.v1 import V1

from .a2a_files import content_of, save
from .a2a_listings import summary
from .a2a_screen import Screen
from .terminal import Output, one_line, write

_STATUS = "\0status"
"""The id under which a status message stands among artifacts."""


class Printer:
    """It remembers what it has printed, so a task that pauses and goes on repeats nothing."""

    def __init__(self, screen: Screen, folder: Path | None, as_json: bool) -> None:
        self._screen = screen
        self._folder = folder
        self._as_json = as_json
        self._printed: dict[str, list[str]] = {}
        self._reported: dict[tuple[str, int], Part] = {}
        self._steps: set[tuple[str, str]] = set()
        self.left_unsaved = False

    def skip(self, task: Task) -> None:
        """Take its text as printed, by the command that got its question."""
        self._printed = {each.id: [flowing_text(each)] for each in task.artifacts}

    def show(self, event: RemoteEvent) -> None:
        match event:
            case Task():
                for artifact in event.artifacts:
                    self.show(ArtifactUpdate(artifact))
                self.show(event.status)
            case ArtifactUpdate(artifact, append) if self._screen.streams:
                if artifact.id == REPLY or REPLY not in self._printed:
                    self._screen.reply(self._news(artifact, append), artifact.id)
            case StatusUpdate(state, _, message) if state in ACTIVE:
                self._screen.doing = state
                if message is not None:
                    self._show_progress((message.metadata or {}).get("tercet"), message.text)

    def finish(self, task: Task) -> None:
        """Print what is left of the reply, and report or save the files."""
        reply = _reply_of(task)
        texts = {each.id: self._news(each, append=False) for each in reply}
        text = "\n".join(filter(None, texts.values()))
        if self._screen.streams:
            for id, rest in texts.items():
                self._screen.reply(rest, id)
        self._screen.end_line()
        if not (self._screen.streams or self._as_json):
            write(text)
        saved = list(self._report_files(task, {each.id for each in reply}))
        if self._as_json:
            artifacts = [V1.write_artifact(each) for each in task.artifacts]
            Output(True).result(
                summary(task) | {"text": text, "artifacts": artifacts, "saved": saved}
            )
        elif task.state is TaskState.COMPLETED and task.status.message and _STATUS not in texts:
            self._screen.step(task.status.message.text)

    def _news(self, artifact: Artifact, append: bool) -> str:
        text, printed = flowing_text(artifact), self._printed.setdefault(artifact.id, [])
        if append:
            printed.append(text)
            return text
        before, printed[:] = "".join(printed), [text]
        if text.startswith(before):
            return text[len(before) :]
        if not self._screen.streams:
            return text
        self._screen.tell("(The agent took that back.)", dim=True)
        if not before.startswith(text):
            return text
        # A line that was cut in the middle is begun again.
        return "" if before[len(text)] == "\n" else text.rpartition("\n")[2]

    def _show_progress(self, activity: Any, words: str, who: str = "") -> None:
        match activity:
            case {"type": "thought" | "output" as kind}:
                if not who:  # The pieces of several subagents would interleave.
                    self._screen.progress(words, (kind, activity.get("id")))
            case {"type": "tool", "status": "pending"} | {"type": "subagent", "text": _}:
                pass
            case {"type": "tool", "id": str(id), "title": str(title), "status": status}:
                if status == "failed":
                    self._screen.step(f"✗ {who}{one_line(title)}")
                elif (who, id) not in self._steps:
                    self._screen.step(f"• {who}{one_line(title)}")
                self._steps.add((who, id))
            case {"type": "subagent", "name": str(name), "activity": inner}:
                self._show_progress(inner, words, f"{who}[{one_line(name)}] ")
            case _:
                self._screen.step(words)

    def _report_files(self, task: Task, reply_ids: set[str]) -> Iterator[str]:
        """Gives the paths of those that it saved."""
        for artifact in (*task.artifacts, *_as_artifact(task.status.message)):
            for place, part in enumerate(artifact.parts):
                spoken = isinstance(part, TextPart) and artifact.id in (*reply_ids, _STATUS)
                if spoken or self._reported.get((artifact.id, place)) == part:
                    continue
                self._reported[artifact.id, place] = part
                name, kind = part.name or artifact.name or "artifact", media_type_of(part)
                if (content := content_of(part)) is None:
                    assert isinstance(part, FilePart)
                    self._screen.tell(one_line(f"Link: {name} ({kind}) {part.url}"))
                    continue
                line = f"Attached: {name} ({kind}, {len(content):,} bytes)"
                if self._folder is None:
                    self.left_unsaved = True
                else:
                    path = save(self._folder, name, kind, content)
                    line += f", saved as {path}"
                    yield str(path)
                self._screen.tell(one_line(line))


def _as_artifact(message: Message | None) -> list[Artifact]:
    return [] if message is None else [Artifact(_STATUS, message.parts)]


def _reply_of(task: Task) -> list[Artifact]:
    """The artifact marked as the reply; or all that have text; or a completed task's last word."""
    marked = [each for each in task.artifacts if each.id == REPLY]
    if found := marked or [each for each in task.artifacts if flowing_text(each)]:
        return found
    if task.state is TaskState.COMPLETED and task.status.message:
        return [Artifact(_STATUS, (TextPart(task.status.message.text),))]
    return []
