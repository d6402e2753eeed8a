"""A remote task as its follower has seen it, and what a snapshot adds to that."""

from msgspec.structs import replace

from tercet.actors.content import Artifact, Part, TextPart, size_of
from tercet.actors.events import REPLY, ArtifactUpdate, StatusUpdate, Task
from tercet.actors.lifecycle import ACTIVE
from tercet.actors.tasks.contents import merge

from .errors import BadAnswer
from .reading import RemoteEvent

_BYTES_A_PART = 16
"""So that an endless stream of empty chunks meets the limit too."""


class Mirror:
    def __init__(self, task: Task, max_bytes: int) -> None:
        self.status = task.status
        self._base = task
        self._max_bytes = max_bytes
        self._chunks: dict[str, list[ArtifactUpdate]] = {}
        self._sizes: dict[str, int] = {}
        self._size = 0
        for artifact in task.artifacts:
            self._keep(ArtifactUpdate(artifact))

    @property
    def task(self) -> Task:
        artifacts = tuple(map(self._artifact, sorted(self._chunks, key=REPLY.__ne__)))
        return replace(self._base, status=self.status, artifacts=artifacts)

    def apply(self, event: RemoteEvent) -> None:
        if isinstance(event, ArtifactUpdate):
            self._keep(event)
        elif isinstance(event, StatusUpdate):
            self.status = event

    def news(self, event: RemoteEvent) -> list[RemoteEvent]:
        """The event without what has been seen already. A task becomes updates."""
        if isinstance(event, ArtifactUpdate):
            return self._new_in(event)
        if not isinstance(event, Task):
            return [event]
        self._base, last = event, event.state not in ACTIVE
        news = [new for each in event.artifacts for new in self._new_in(ArtifactUpdate(each))]
        news = [replace(new, last_chunk=last) for new in news if isinstance(new, ArtifactUpdate)]
        return news if event.status == self.status else [*news, event.status]

    def may_hold(self, chunk: Artifact) -> bool:
        """False only if the chunk is surely new."""
        if chunk.id not in self._chunks or not chunk.parts:
            return False
        first, known = chunk.parts[0], self._artifact(chunk.id).parts
        if isinstance(first, TextPart):
            return any(first.text in part.text for part in known if isinstance(part, TextPart))
        return first in known

    def _new_in(self, update: ArtifactUpdate) -> list[RemoteEvent]:
        artifact = update.artifact
        if artifact.id not in self._chunks:
            return [replace(update, append=False)]
        if update.append:
            return [update]
        known = self._artifact(artifact.id)
        if (rest := _beyond(known.parts, artifact.parts)) is None:
            return [update]
        if not rest and artifact.metadata in (None, known.metadata):
            return []
        return [ArtifactUpdate(replace(artifact, parts=rest), True, update.last_chunk)]

    def _artifact(self, id: str) -> Artifact:
        chunks = self._chunks[id] = merge(self._chunks[id])
        return chunks[0].artifact

    def _keep(self, update: ArtifactUpdate) -> None:
        artifact = update.artifact
        id = artifact.id
        size = size_of(artifact.parts) + _BYTES_A_PART * max(len(artifact.parts), 1)
        size += len(str(artifact.metadata or "")) + len(artifact.description or "")
        if not update.append:
            size += len(id) + len(artifact.name or "")
            self._size -= self._sizes.get(id, 0)
            self._chunks[id], self._sizes[id] = [], 0
        self._chunks[id].append(update)
        self._sizes[id] += size
        self._size += size
        if self._size > self._max_bytes:
            raise BadAnswer(f"The task's artifacts come to over {self._max_bytes:,} bytes.")


def _beyond(known: tuple[Part, ...], whole: tuple[Part, ...]) -> tuple[Part, ...] | None:
    """What `whole` has after `known`, or None if it does not begin with that."""
    count = len(known)
    if whole[:count] == known:
        return whole[count:]
    if len(whole) < count or whole[: count - 1] != known[:-1]:
        return None
    match known[-1], whole[count - 1]:
        case TextPart(start, None, None, None), TextPart(text, None, None, None):
            if text.startswith(start):
                return TextPart(text[len(start) :]), *whole[count:]
    return None
