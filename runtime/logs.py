"""The command line's logging: standard records, rendered by structlog to stderr.

Fields are reduced to plain values and cleared of secrets before they are rendered, since a
renderer's quoting would disguise a secret, and blanking its output could break the JSON.
"""

import json
import logging
import math
import os
import re
import sys
from collections.abc import Iterable, Mapping, MutableMapping
from functools import cached_property
from typing import Any

EventDict = MutableMapping[str, Any]

_BLANK = "***"
_CHATTY = ("mcp", "client", "httpx2", "httpcore2", "hypercorn", "hpack")
_OWN_FIELDS = {"event", "level", "logger", "timestamp", "exception", "stack"}
_TRACES = ("exception", "stack")
_MAX_DEPTH = 8
_URL_USERINFO = r"(?<=://)[^\s/]+(?=@)"


def configure_logging(level: str, secrets: Iterable[str] = ()) -> None:
    """Send every logger's records to stderr: readable on a terminal, one JSON line elsewhere."""
    logging.basicConfig(level=level.upper(), handlers=[_Handler(secrets)], force=True)
    logging.captureWarnings(True)
    for name in _CHATTY:
        logging.getLogger(name).setLevel(max(logging.WARNING, logging.root.level))


def _formatter(on_terminal: bool, secrets: Iterable[str]) -> logging.Formatter:
    import structlog

    processors: list[structlog.typing.Processor] = [
        _add_extra_fields,
        structlog.stdlib.add_log_level,
        structlog.stdlib.add_logger_name,
        structlog.processors.TimeStamper("%H:%M:%S" if on_terminal else "iso", utc=not on_terminal),
        structlog.processors.format_exc_info,  # Python's own traceback, which shows no locals.
        structlog.stdlib.ProcessorFormatter.remove_processors_meta,
        _Blanker(secrets),
    ]
    if on_terminal:
        console = structlog.dev.ConsoleRenderer(
            colors=not os.environ.get("NO_COLOR"),
            exception_formatter=structlog.dev.plain_traceback,
        )
        processors += [_escape_for_terminal, console]
    else:
        processors.append(structlog.processors.JSONRenderer())
    return structlog.stdlib.ProcessorFormatter(processors=processors)


class _Handler(logging.StreamHandler[Any]):
    def __init__(self, secrets: Iterable[str]) -> None:
        super().__init__(sys.stderr)
        self._secrets = tuple(secrets)

    @cached_property
    def _rendering(self) -> logging.Formatter:
        """Made for the first record, because structlog is slow to import."""
        return _formatter(self.stream.isatty(), self._secrets)

    def format(self, record: logging.LogRecord) -> str:
        return self._rendering.format(record)

    def handleError(self, record: logging.LogRecord) -> None:
        # The standard report prints the record's arguments, with any secret among them.
        if record.name != __name__ and not isinstance(sys.exception(), OSError):
            where = {"file": record.pathname, "line": record.lineno}
            logging.getLogger(__name__).exception("could not format a log record", extra=where)


def _add_extra_fields(logger: Any, method: str, fields: EventDict) -> EventDict:
    from structlog.stdlib import ExtraAdder

    extra = ExtraAdder()(logger, method, {"_record": fields["_record"]})
    if "stack_info" in fields:
        fields["stack"] = fields.pop("stack_info")
    # A field called `event` must not replace the message.
    return {**{f"{k}_" if k in _OWN_FIELDS else k: v for k, v in extra.items()}, **fields}


class _Blanker:
    def __init__(self, secrets: Iterable[str]) -> None:
        spellings = {
            spelling
            for secret in secrets
            if secret
            for spelling in (secret, repr(secret)[1:-1], json.dumps(secret)[1:-1])
        }
        # Longest first, or a secret that begins another would leave the rest of that one showing.
        known = map(re.escape, sorted(spellings, key=len, reverse=True))
        self._pattern = re.compile("|".join((_URL_USERINFO, *known)))

    def __call__(self, logger: Any, method: str, fields: EventDict) -> EventDict:
        return {name: self._clean(value, _MAX_DEPTH) for name, value in fields.items()}

    def _clean(self, value: Any, depth: int) -> Any:
        match value:
            case None | int():
                return value
            case float() if math.isfinite(value):
                return value
            case Mapping() if depth:
                return {self._clean(str(k), 0): self._clean(v, depth - 1) for k, v in value.items()}
            case list() | tuple() | set() | frozenset() if depth:
                return [self._clean(item, depth - 1) for item in value]
            case BaseException():
                value = repr(value)
        return self._pattern.sub(_BLANK, str(value))


def _escape_for_terminal(logger: Any, method: str, fields: EventDict) -> EventDict:
    escaped = {}
    for name, value in fields.items():
        if name in _TRACES:
            # Indented, so that an exception's message cannot pass for a record of its own.
            value = "\n".join(f"  {_printable(line)}" for line in value.split("\n"))
        elif isinstance(value, str):
            value = _printable(value)
        escaped[_printable(str(name))] = value
    return escaped


def _printable(text: str) -> str:
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)
