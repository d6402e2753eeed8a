"""Cards and lists of tasks, as they are printed."""

import shutil
import sys
import textwrap
import time
from collections.abc import Iterator, Sequence
from typing import Any

from tercet.actors.events import Task
from tercet.actors.timestamps import format_time
from tercet.transports.a2a import AgentCard
from tercet.transports.a2a.v1 import V1

from .terminal import Output, one_line, write

_LABEL_WIDTH = 12
_MAX_WIDTH = 100


def summary(task: Task) -> dict[str, Any]:
    """What `--json` says of every task."""
    status = task.status
    return {
        "id": task.id or None,
        "contextId": task.context_id or None,
        "state": status.state,
        "updatedAt": format_time(status.at) if status.at else None,
        "message": status.message and status.message.text,
        "messageParts": [V1.write_part(p) for p in status.message.parts] if status.message else [],
    }


def print_tasks(tasks: Sequence[Task], as_json: bool) -> None:
    if as_json or not sys.stdout.isatty():
        output = Output(as_json)
        for each in map(summary, tasks):
            output.result(each)
            output.row(*[each[name] or "" for name in ("id", "state", "updatedAt", "contextId")])
    elif tasks:
        rows = [("TASK", "STATE", "UPDATED", "CONTEXT")]
        rows += [
            (one_line(t.id), t.state, _age(t.status.at), one_line(t.context_id)) for t in tasks
        ]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        for row in rows:
            write("  ".join(map(str.ljust, row, widths)).rstrip() + "\n")


def _age(at: float) -> str:
    if not at:
        return ""
    seconds = max(time.time() - at, 0)
    units = ("d", 86400), ("h", 3600), ("min", 60)
    unit, size = next((each for each in units if seconds >= each[1]), ("s", 1))
    return f"{seconds // size:.0f} {unit} ago"


def print_card(card: AgentCard, as_json: bool) -> None:
    if as_json:
        Output(True).result(card.raw)
    else:
        write("".join(f"{line}\n" for line in _card_lines(card)))


def _card_lines(card: AgentCard) -> Iterator[str]:
    yield from _wrapped(f"{card.name} {card.version}")
    yield from _wrapped(card.description)
    yield ""
    features = {
        "streaming": card.streaming,
        "push notifications": card.push_notifications,
        "safe retries": card.safe_retries,
    }
    fields = {
        "Interfaces": [f"{each.url} ({each.binding} {each.version})" for each in card.interfaces],
        "Features": [", ".join(name for name, offered in features.items() if offered)],
        "Access": ["needs credentials" if card.auth_required else "open"],
        "Takes": [", ".join(card.input_modes)],
        "Gives": [", ".join(card.output_modes)],
    }
    for label, values in fields.items():
        for number, value in enumerate(values):
            yield from _wrapped(value, ("" if number else label).ljust(_LABEL_WIDTH))
    for skill in card.skills:
        yield ""
        tags = f" [{', '.join(skill.tags)}]" if skill.tags else ""
        yield from _wrapped((skill.name or skill.id) + tags, "Skill".ljust(_LABEL_WIDTH))
        for text in skill.description, *[f"> {example}" for example in skill.examples]:
            yield from _wrapped(text, " " * _LABEL_WIDTH)


def _wrapped(text: str, lead: str = "") -> list[str]:
    return textwrap.wrap(
        one_line(" ".join(text.split())),
        min(shutil.get_terminal_size().columns, _MAX_WIDTH),
        initial_indent=lead,
        subsequent_indent=" " * len(lead),
        break_long_words=False,
        break_on_hyphens=False,
    )
