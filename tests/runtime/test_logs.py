import io
import json
import logging
import sys
from pathlib import Path

import pytest

from tercet.runtime.logs import configure_logging

SECRET = "s3cret\\'\"-end"
log = logging.getLogger("tercet.test")


@pytest.fixture
def start(monkeypatch):
    """Configure logging onto a pretend stderr, and put everything back afterwards."""
    monkeypatch.setattr(logging.root, "handlers", [])
    monkeypatch.setenv("NO_COLOR", "1")
    loggers = [logging.root, *map(logging.getLogger, ("httpx2", "httpcore2", "hypercorn", "hpack"))]
    levels = [logger.level for logger in loggers]

    def start(level="info", terminal=False):
        stderr = io.StringIO()
        stderr.isatty = lambda: terminal
        monkeypatch.setattr(sys, "stderr", stderr)
        configure_logging(level, {SECRET, "s3cret"})
        return stderr

    yield start
    logging.captureWarnings(False)
    for logger, level in zip(loggers, levels, strict=True):
        logger.setLevel(level)


def records(stderr):
    lines = stderr.getvalue().splitlines()
    return [json.loads(line, parse_constant=pytest.fail) for line in lines]


def test_a_record_is_one_json_line_with_its_fields(start):
    stderr = start()
    extra = {"port": 80, "path": Path("/a"), "ids": ("a", 1), "ratio": float("nan"), "event": "x"}
    log.info("listening on %s", "here", extra=extra)
    [record] = records(stderr)
    assert record.pop("timestamp").endswith("Z")
    assert record == {
        "event": "listening on here",
        "level": "info",
        "logger": "tercet.test",
        "port": 80,
        "path": "/a",
        "ids": ["a", 1],
        "ratio": "nan",
        "event_": "x",
    }


def test_a_terminal_gets_readable_lines(start):
    stderr = start(terminal=True)
    log.warning("no model", extra={"port": 80, "text": "你好"})
    assert stderr.getvalue().split()[1:] == [
        *("[warning", "]", "no", "model", "[tercet.test]", "port=80", "text=你好")
    ]


@pytest.mark.parametrize("terminal", [False, True])
def test_secrets_and_locals_appear_nowhere(start, terminal):
    stderr = start(terminal=terminal)
    local = "-".join(("a", "local", "value"))
    try:
        raise ExceptionGroup("group", [KeyError(SECRET), ValueError(SECRET, len(local))])
    except ExceptionGroup as error:
        extra = {"nested": {SECRET: [SECRET.encode()]}, "error": error, "url": "//x://me:pw@host/"}
        log.exception("key %s", SECRET, extra=extra, stack_info=True)
    output = stderr.getvalue()
    assert "KeyError" in output
    assert "://***@host/" in output
    assert [text for text in ("s3cret", "-end", "me:pw", local) if text in output] == []


@pytest.mark.parametrize("terminal", [False, True])
def test_users_text_cannot_drive_the_terminal_or_forge_a_record(start, terminal):
    stderr = start(terminal=terminal)
    text = "a\x1b[2J\x9b\x7f\u202e\r\nforged"
    error = ValueError(text)
    log.error(text, extra={"text": text, text: [text]}, exc_info=error)
    first, *rest = stderr.getvalue().removesuffix("\n").split("\n")
    assert all(line.isprintable() for line in (first, *rest))
    assert all(line.startswith("  ") for line in rest)


def test_a_malformed_log_call_is_reported_without_its_arguments(start):
    stderr = start()
    log.info("%d", SECRET)
    [record] = records(stderr)
    assert (record["event"], record["file"]) == ("could not format a log record", __file__)
    assert "s3cret" not in stderr.getvalue()


def test_libraries_are_heard_only_from_warnings_up(start):
    stderr = start("debug")
    for name in ("httpx2", "httpcore2.http11", "hypercorn.error"):
        logging.getLogger(name).info("chatter")
    logging.getLogger("hypercorn.error").warning("trouble")
    log.debug("detail")
    assert [record["event"] for record in records(stderr)] == ["trouble", "detail"]
