"""A task's history and artifacts, and which of them the store has yet to see."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from ..content import Artifact, Message, Part, TextPart
from ..events import REPLY, ArtifactUpdate, Task
from ..storage.records import JournalEntry, StoredTask, TaskRecord


class Contents:
    def __init__(self, journal: Sequence[JournalEntry] = ()) -> None:
        self.history = [entry for entry in journal if isinstance(entry, Message)]
        self._saved_messages = len(self.history)
        self._saved = [entry for entry in journal if isinstance(entry, ArtifactUpdate)]
        self._unsaved: list[ArtifactUpdate] = []
        self.artifact_ids = {update.artifact.id for update in self._saved}

    def add(self, update: ArtifactUpdate) -> ArtifactUpdate:
        """Apply an update, and give it back as clients should see it."""
        if update.artifact.id not in self.artifact_ids:
            self.artifact_ids.add(update.artifact.id)
            if update.append:  # Clients refuse to append to what they have never seen.
                update = replace(update, append=False)
        self._unsaved.append(update)
        return update

    def unanswered(self) -> list[Message]:
        """The caller's messages since the agent's last question."""
        start = len(self.history)
        while start and self.history[start - 1].role == "user":
            start -= 1
        return self.history[start:]

    def take_unsaved(self) -> list[JournalEntry]:
        messages = self.history[self._saved_messages :]
        self._saved_messages = len(self.history)
        updates, self._unsaved = merge(self._unsaved), []
        self._saved += updates
        return [*messages, *updates]

    def artifacts(self) -> tuple[Artifact, ...]:
        self._saved, self._unsaved = merge(self._saved), merge(self._unsaved)
        artifacts = [update.artifact for update in merge(self._saved + self._unsaved)]
        if len(artifacts) > 1:
            artifacts.sort(key=lambda artifact: artifact.id != REPLY)
        return tuple(artifacts)

    def snapshot(self, record: TaskRecord) -> Task:
        context_id = record.session.context_id
        return Task(record.id, context_id, record.status, self.artifacts(), tuple(self.history))


def snapshot_of(stored: StoredTask) -> Task:
    return Contents(stored.journal).snapshot(stored.record)


def merge(updates: list[ArtifactUpdate]) -> list[ArtifactUpdate]:
    """The fewest updates that have the same effect: one for each artifact."""
    if len(updates) < 2:
        return updates
    runs: dict[str, list[ArtifactUpdate]] = {}
    for update in updates:
        if update.append and (run := runs.get(update.artifact.id)):
            run.append(update)
        else:
            runs[update.artifact.id] = [update]
    return [run[0] if len(run) == 1 else _joined(run) for run in runs.values()]


def _joined(run: list[ArtifactUpdate]) -> ArtifactUpdate:
    artifact = run[0].artifact
    for later in [u.artifact for u in run if u.artifact.metadata or u.artifact.description]:
        metadata = {**(artifact.metadata or {}), **(later.metadata or {})} or None
        description = later.description or artifact.description
        artifact = replace(artifact, metadata=metadata, description=description)
    parts = _join_text([part for update in run for part in update.artifact.parts])
    return ArtifactUpdate(replace(artifact, parts=parts), run[0].append, run[-1].last_chunk)


def _join_text(parts: Iterable[Part]) -> tuple[Part, ...]:
    """Neighbouring plain text parts become one."""
    joined: list[Part] = []
    texts: list[str] = []
    for part in parts:
        if type(part) is TextPart and not (part.metadata or part.name or part.media_type):
            texts.append(part.text)
            continue
        if texts:
            joined.append(TextPart("".join(texts)))
            texts = []
        joined.append(part)
    return (*joined, TextPart("".join(texts))) if texts else tuple(joined)
