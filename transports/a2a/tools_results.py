"""What the `a2a` tools tell the model. All that a remote agent wrote is bounded here."""

from collections.abc import Sequence
from typing import Any

import msgspec

from tercet.actors.content import DataPart, FilePart, Message, Part, TextPart, media_type_of
from tercet.actors.events import ArtifactUpdate, StatusUpdate, Task
from tercet.actors.lifecycle import TaskState

from .client import AgentCard, Interface, RemoteEvent
from .client.reading import flowing_text

Result = dict[str, Any]

MAX_REPLY = 20_000
"""Characters, as are the next two."""
_MAX_PASSAGE = 2_000
_MAX_NAME = 300
_MAX_PARTS = 10
_MAX_SKILLS = 50


def failure(detail: str, task: Task | None = None) -> Result:
    """With what there is of the task, so that the model can look it up later."""
    known = {} if task is None else answer(task, None)
    return {"ok": False, "detail": _cut(detail, _MAX_PASSAGE)} | known | {"ok": False}


def card(card: AgentCard, interface: Interface) -> Result:
    skills = [
        _cut(": ".join(filter(None, (skill.name or skill.id, skill.description))), _MAX_NAME)
        for skill in card.skills[:_MAX_SKILLS]
    ]
    return {
        "ok": True,
        "name": _cut(card.name, _MAX_NAME),
        "description": _cut(card.description, _MAX_PASSAGE),
        "url": _cut(interface.url, _MAX_NAME),
        "version": _cut(card.version, _MAX_NAME),
        "protocol_version": interface.version,
        "streaming": card.streaming,
        "auth_required": card.auth_required,
        "skills": skills + _more(card.skills, _MAX_SKILLS),
    }


def answer(answer: Task | Message, context_id: str | None) -> Result:
    if isinstance(answer, Message):
        return {
            "ok": True,
            "state": TaskState.COMPLETED,
            "task_id": None,
            "context_id": context_id and _cut(context_id, _MAX_NAME),
            "reply": _cut(answer.text, MAX_REPLY),
        } | _attachments(answer.parts)
    result = {
        "ok": answer.state is TaskState.COMPLETED,
        "state": answer.state,
        "task_id": _cut(answer.id, _MAX_NAME),
        "context_id": _cut(answer.context_id, _MAX_NAME),
    }
    reply, said = _reply(answer, 0), answer.status.message
    if said is not None and said.text:
        if result["ok"] and not reply:  # Many agents put their whole answer there.
            reply = _cut(said.text, MAX_REPLY)
        else:
            result["message"] = _cut(said.text, _MAX_PASSAGE)
    parts = [part for artifact in answer.artifacts for part in artifact.parts]
    return result | {"reply": reply} | _attachments([*parts, *(said.parts if said else ())])


def status(task: Task, offset: int) -> Result:
    found = answer(task, None)
    lines = [f"Task {found['task_id']} in context {found['context_id']} is {task.state}."]
    lines += [_reply(task, offset) if offset else found["reply"], found.get("message", "")]
    parts = {"parts": found["parts"]} if "parts" in found else {}
    return {"ok": True, "state": task.state, "summary": "\n".join(filter(None, lines))} | parts


def progress(event: RemoteEvent) -> str:
    """For those who follow the local task."""
    match event:
        case ArtifactUpdate(artifact):
            return _cut(flowing_text(artifact), MAX_REPLY)
        case StatusUpdate(message=Message() as said) if said.text:
            return _cut(said.text, _MAX_PASSAGE) + "\n"
    return ""


def _reply(task: Task, offset: int) -> str:
    text = "\n".join(filter(None, map(flowing_text, task.artifacts)))
    if (left := len(text) - (end := offset + MAX_REPLY)) <= 0:
        return text[offset:]
    advice = f"a2a_task_status with offset={end} gives more"
    return f"{text[offset:end]}\n[{left:,} more characters were cut: {advice}.]"


def _attachments(parts: Sequence[Part]) -> Result:
    others = [part for part in parts if not isinstance(part, TextPart)]
    listed = [*map(_described, others[:_MAX_PARTS]), *_more(others, _MAX_PARTS)]
    return {"parts": listed} if listed else {}


def _described(part: FilePart | DataPart) -> Result:
    about: Result = {"name": _cut(part.name, _MAX_NAME)} if part.name else {}
    if isinstance(part, DataPart):
        json = msgspec.json.encode(part.data).decode()
        data = part.data if len(json) <= _MAX_PASSAGE else _cut(json, _MAX_PASSAGE)
        return {"kind": "data", **about, "data": data}
    media_type = media_type_of(part)
    about = {"kind": "file", **about, "media_type": _cut(media_type, _MAX_NAME)}
    if part.content is None:
        return about | {"url": _cut(part.url or "", _MAX_PASSAGE)}
    about["bytes"] = len(part.content)
    if media_type.startswith("text/") or media_type.endswith("json"):
        about["text"] = _cut(part.content.decode(errors="replace"), _MAX_PASSAGE)
    return about


def _more(items: Sequence[object], shown: int) -> list[str]:
    return [f"[{len(items) - shown:,} more were cut.]"] if len(items) > shown else []


def _cut(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    return f"{text[:limit]} [{len(text) - limit:,} more characters were cut.]"
