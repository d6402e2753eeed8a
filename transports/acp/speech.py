"""An agent's words and thoughts as ACP messages, in which nothing can be taken back."""

import itertools

from tercet.actors.content import new_id

from . import wire

_BROKEN_OFF = "\n\n*(This was broken off.)*\n\n"


class Transcriber:
    """With `hold`, nothing is given out until `commit` says that its attempt has succeeded."""

    def __init__(self, *, hold: bool) -> None:
        self._hold = hold
        self._reply = [""]
        """The task's reply, as the task has it."""
        self._settled = ""
        """The start of it that belongs to messages which are over."""
        self._open: wire.Chunk | None = None
        self._held: list[wire.Chunk] = []
        self._shown: wire.Chunk | None = None
        """The last chunk given out for the attempt under way."""

    @property
    def holds_words(self) -> bool:
        return any(isinstance(chunk, wire.MessageChunk) for chunk in self._held)

    def think(self, text: str) -> list[wire.Chunk]:
        return self._add(wire.ThoughtChunk, text)

    def say(self, text: str) -> list[wire.Chunk]:
        self._reply.append(text)
        return self._add(wire.MessageChunk, text)

    def restate(self, reply: str) -> list[wire.Chunk]:
        """The task's whole reply is now this."""
        before = "".join(self._reply)
        if reply.startswith(before):
            return self.say(reply[len(before) :])
        if not reply.startswith(self._settled):
            self._settled = ""
        self._reply = [self._settled]
        return self.abandon() + self.say(reply[len(self._settled) :])

    def abandon(self) -> list[wire.Chunk]:
        """The attempt has failed. If some of it has been shown, that is visibly closed."""
        shown, self._shown, self._open, self._held = self._shown, None, None, []
        return [] if shown is None else [type(shown)(wire.Text(_BROKEN_OFF), shown.message_id)]

    def commit(self) -> list[wire.Chunk]:
        """The attempt has succeeded, and what comes next is a new message."""
        held, self._held, self._shown, self._open = self._held, [], None, None
        self._settled = "".join(self._reply)
        self._reply = [self._settled]
        blocks = [list(run) for _, run in itertools.groupby(held, lambda chunk: chunk.message_id)]
        return [
            type(run[0])(wire.Text("".join(map(_text_of, run))), run[0].message_id)
            for run in blocks
        ]

    def _add(self, kind: type[wire.Chunk], text: str) -> list[wire.Chunk]:
        if not text:
            return []
        id = (
            self._open.message_id
            if self._open is not None and type(self._open) is kind
            else new_id()
        )
        chunk = self._open = kind(wire.Text(text), id)
        if self._hold:
            self._held.append(chunk)
            return []
        self._shown = chunk
        return [chunk]


def _text_of(chunk: wire.Chunk) -> str:
    assert isinstance(chunk.content, wire.Text)
    return chunk.content.text
