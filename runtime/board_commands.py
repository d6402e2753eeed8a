"""The arguments of `tercet board` and `tercet mcp`. What they do is in `board_shell`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from .interrupts import leave_quietly_on_interrupt

_Command = TypeVar("_Command", bound=Callable[..., None])

_VERSION = click.IntRange(min=0)

_EXIT_CODES = """\b
Exit codes:
  0  done
  1  not found, or timed out
  2  bad usage or input
  3  --if-version did not match
  4  the server cannot be reached
  5  refused: a wrong token or path, or a full board
"""

_SERVER_OPTIONS = (
    click.option(
        "--url",
        envvar="TERCET_URL",
        metavar="URL",
        help="The server (TERCET_URL, or else the one in the settings).",
    ),
    click.option("--workspace", default="default", metavar="NAME", help="The board (default)."),
    click.option("--author", metavar="NAME", help="Who is writing (the token's caller)."),
    click.option("--config", type=Path, metavar="FILE", help="Read this instead of ./tercet.toml."),
)

_as_json = click.option("--json", "as_json", is_flag=True, help="Print whole results, one a line.")
_if_version = click.option(
    "--if-version",
    type=_VERSION,
    metavar="N",
    help="Only if the entry has this version, or with 0 only if there is none.",
)


def _server_options(command: _Command) -> _Command:
    for option in reversed(_SERVER_OPTIONS):
        command = option(command)
    return command


def _run(action: str, **arguments: Any) -> None:
    leave_quietly_on_interrupt()

    from .board_shell import run

    raise SystemExit(run(action, **arguments))


@click.group(epilog=_EXIT_CODES)
def board() -> None:
    """Use the blackboard of a running server."""


@board.command()
@click.argument("topic")
@click.argument("key")
@click.argument("value", required=False)
@click.option("--payload-json", metavar="JSON", help="The value as JSON instead; - for stdin.")
@click.option("--ttl", type=float, metavar="SECONDS", help="How long it stays (3600).")
@_if_version
@_as_json
@_server_options
def publish(**arguments: Any) -> None:
    """Store VALUE as a string, and print its version. VALUE - reads stdin."""
    if (arguments["value"] is None) == (arguments["payload_json"] is None):
        raise click.UsageError(
            "Give either VALUE or --payload-json. With -, it is read from stdin."
        )
    _run("publish", **arguments)


@board.command()
@click.argument("topic")
@click.argument("key", required=False)
@click.option("--all", "everything", is_flag=True, help="Every entry and broadcast of the topic.")
@_if_version
@_as_json
@_server_options
def delete(everything: bool, **arguments: Any) -> None:
    """Remove an entry, or empty a topic."""
    if everything == (arguments["key"] is not None):
        raise click.UsageError("Give either KEY or --all.")
    _run("delete", **arguments)


@board.command()
@click.argument("topic", required=False)
@click.argument("keys", nargs=-1)
@click.option("--after-cursor", type=_VERSION, metavar="N", help="Print later broadcasts; 0, all.")
@_as_json
@_server_options
def read(**arguments: Any) -> None:
    """Print values. With no KEYS, list the topic's; with no TOPIC, list the topics."""
    if arguments["after_cursor"] is not None and (arguments["keys"] or arguments["topic"] is None):
        raise click.UsageError("--after-cursor takes a TOPIC and no KEYS.")
    _run("read", **arguments)


@board.command("await")
@click.argument("topic")
@click.argument("keys", nargs=-1)
@click.option("--any", "any_one", is_flag=True, help="One of the keys is enough.")
@click.option("--after-version", type=_VERSION, default=0, metavar="N", help="Only newer values.")
@click.option("--after-cursor", type=_VERSION, metavar="N", help="Await later broadcasts instead.")
@click.option("--timeout", type=click.FloatRange(min=0), metavar="SECONDS", help="Give up (never).")
@_as_json
@_server_options
def wait(**arguments: Any) -> None:
    """Wait until KEYS have values, and print them."""
    if bool(arguments["keys"]) == (arguments["after_cursor"] is not None):
        raise click.UsageError("Give either KEYS or --after-cursor.")
    _run("wait", **arguments)


@board.command()
@click.argument("message")
@click.option("--topic", default="general", metavar="TOPIC", help="Where to say it (general).")
@click.option("--sender", metavar="NAME", help="Who it is from (the author).")
@_as_json
@_server_options
def broadcast(**arguments: Any) -> None:
    """Tell everyone MESSAGE, and print its cursor. MESSAGE - reads stdin."""
    _run("broadcast", **arguments)


@board.command()
@click.argument("topic")
@click.option("--after-version", type=_VERSION, metavar="N", help="Start after this (now).")
@click.option("--count", type=click.IntRange(min=1), metavar="N", help="Stop after this many.")
@_as_json
@_server_options
def watch(**arguments: Any) -> None:
    """Print a topic's changes as they happen."""
    _run("watch", **arguments)


@click.command()
@_server_options
def mcp(**arguments: Any) -> None:
    """Offer a running server's blackboard as MCP tools, on stdin and stdout."""
    _run("mcp", **arguments)
