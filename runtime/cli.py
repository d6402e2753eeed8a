"""The `tercet` command. Each command imports what it needs, so that the others start fast."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from tercet.runtime import a2a_commands, board_commands

if TYPE_CHECKING:
    from tercet.runtime.settings import Settings

_Command = TypeVar("_Command", bound=Callable[..., None])
_Flags = dict[tuple[str | int, ...], dict[str, Any]]


def _comma_separated(text: str) -> list[str]:
    return text.lower().replace(",", " ").split()


# The key that each flag sets, with its click options. The settings check the values.
_FLAGS: _Flags = {
    ("mode",): {"metavar": "agent|llm|echo", "help": "The built-in agent to run."},
    ("agent",): {
        "metavar": "MODULE:FUNCTION",
        "help": "Run your own agent instead. FILE.py:FUNCTION works too.",
    },
    ("model",): {"metavar": "PROVIDER/MODEL", "help": "The model to use."},
    ("tools",): {
        "metavar": "SET,SET",
        "type": _comma_separated,
        "help": "Of read, write, shell, plan, team and a2a; or all (plan,team,a2a).",
    },
    ("allow",): {
        "metavar": "PATTERN",
        "multiple": True,
        "callback": lambda _context, _option, patterns: list(patterns) or None,
        "help": "An address that the agent may call. Repeat it for more.",
    },
    ("workspace",): {"metavar": "DIR", "help": "The folder that tools work in (this one)."},
    ("state_dir",): {"metavar": "DIR", "help": "Where tasks and conversations are kept."},
    ("store",): {"metavar": "sqlite|memory", "help": "With memory, nothing outlives the process."},
    ("server", "host"): {"metavar": "ADDRESS", "help": "Where to listen (127.0.0.1)."},
    ("server", "port"): {"type": int, "metavar": "PORT", "help": "The port (7310); 0 picks one."},
    ("server", "public_url"): {"metavar": "URL", "help": "The URL that the agent card gives."},
    ("server", "allow_anonymous"): {
        "is_flag": True,
        "help": "Serve beyond loopback without a token.",
    },
}

_ACP_FLAGS: _Flags = {
    **{
        (name,): _FLAGS[name,] for name in ("mode", "agent", "model", "tools", "allow", "state_dir")
    },
    ("tools",): _FLAGS["tools",] | {"help": "As for serve, with read among the defaults."},
    ("acp", "text"): {
        "metavar": "live|committed",
        "help": "Send text as it comes, or once no retry can take it back (live).",
    },
}


class _BadSettings(click.ClickException):
    exit_code = 2


def _settings_flags(flags: _Flags) -> Callable[[_Command], _Command]:
    def add(command: _Command) -> _Command:
        for key, options in reversed(flags.items()):
            name = f"--{str(key[-1]).replace('_', '-')}"
            command = click.option(name, default=None, **options)(command)
        return click.option(
            "--config", type=Path, metavar="FILE", help="Read this file instead of ./tercet.toml."
        )(command)

    return add


@contextmanager
def _running() -> Iterator[None]:
    """Around a command that runs agents, and its imports."""
    # Keeps the collector off requests that are about to end.
    gc.set_threshold(20_000, 10, 20)
    try:
        yield
    except (click.ClickException, click.Abort):
        raise
    except Exception as error:
        import logging

        from tercet.runtime.settings_schema import SettingsError

        if isinstance(error, SettingsError):
            raise _BadSettings(str(error)) from None
        # Through the log, which blanks secrets; Python's own report would not.
        logging.getLogger(__name__).exception("stopped by an error")
        raise SystemExit(1) from None


def _load(options: dict[str, Any]) -> tuple["Settings", list[Path]]:
    from tercet.runtime.settings import SettingsError
    from tercet.runtime.settings_loader import build_settings, read_sources

    try:
        sources = read_sources(options["config"], {key: options[str(key[-1])] for key in _FLAGS})
        return build_settings(sources), sources.files()
    except SettingsError as error:
        raise _BadSettings(str(error)) from None


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="tercet", prog_name="tercet", message="%(prog)s %(version)s")
def main() -> None:
    """An actor-model agent runtime."""


main.add_command(a2a_commands.card)
main.add_command(a2a_commands.send)
main.add_command(a2a_commands.task)
main.add_command(board_commands.board)
main.add_command(board_commands.mcp)


@main.command()
@_settings_flags(_FLAGS)
@click.option(
    "--echo-without-model", is_flag=True, help="If no model is configured, run --mode echo."
)
def serve(echo_without_model: bool, **options: Any) -> None:
    """Serve an agent over A2A."""
    with _running():
        from tercet.runtime.logs import configure_logging
        from tercet.runtime.serve import StartupError
        from tercet.runtime.serve import serve as run_server

        settings, files = _load(options)
        configure_logging(settings.log_level, settings.secrets())
        try:
            run_server(settings, files, echo_without_model=echo_without_model)
        except StartupError as error:
            raise click.ClickException(str(error)) from None


@main.command()
@_settings_flags(_ACP_FLAGS)
@click.option("--login", is_flag=True, help="Ask for the model's API key, and store it.")
@click.option("--connect", metavar="URL", help="Be a bridge to a running `tercet serve` instead.")
def acp(config: Path | None, login: bool, connect: str | None, **options: Any) -> None:
    """Be an editor's agent, over ACP on stdin and stdout."""
    flags = {key: options[str(key[-1])] for key in _ACP_FLAGS}
    if connect is not None and (config or login or any(v is not None for v in flags.values())):
        raise click.UsageError("--connect takes no other option: the server has its own settings.")
    with _running():
        if login:
            from tercet.runtime.acp_login import log_in

            return log_in(config, flags)

        gc.disable()  # An editor waits for these imports, which leave next to no garbage.
        from tercet.runtime.acp_stdio import Stdio

        stdio = Stdio()
        if connect is not None:
            from tercet.runtime.acp_bridge import bridge

            run = partial(bridge, stdio, connect)
        else:
            from tercet.runtime.acp import serve_editor

            run = partial(serve_editor, stdio, config, flags)
        gc.freeze()
        gc.enable()
        run()


@main.command()
@_settings_flags(_FLAGS)
def config(**options: Any) -> None:
    """Print the settings in effect, with secrets hidden."""
    import json

    import tomli_w

    settings, files = _load(options)
    for file in files:
        click.echo(f"# Read {json.dumps(str(file), ensure_ascii=False)}")
    if not files:
        click.echo("# No settings file was found.")
    click.echo("# Secrets are hidden, URLs lack their credentials, and unset keys are left out.\n")
    # As bytes, because TOML is UTF-8 whatever the locale.
    click.echo(tomli_w.dumps(_without_unset(settings.printable())).encode(), nl=False)


def _without_unset(table: dict[str, Any]) -> dict[str, Any]:
    """TOML has no null, and an empty table is only a heading."""
    pruned = {k: _without_unset(v) if isinstance(v, dict) else v for k, v in table.items()}
    return {k: v for k, v in pruned.items() if v not in (None, {})}
