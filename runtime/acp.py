"""`tercet acp`: a runtime for the editor that started this process."""

import logging
import os
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import click
import trio

from tercet.actors.errors import StoreError
from tercet.transports.acp import SignIn
from tercet.transports.models import open_models, resolve_providers

from .acp_editor import Editor
from .acp_settings import EditorSettings, load_editor_settings
from .acp_stdio import Stdio
from .agent_loader import distrust_current_folder
from .assembly import open_runtime
from .logs import configure_logging
from .settings import SettingsError
from .settings_files import keys_file
from .settings_schema import Key

log = logging.getLogger(__name__)


def serve_editor(stdio: Stdio, config: Path | None, flags: Mapping[Key, Any]) -> None:
    distrust_current_folder()
    try:
        trio.run(_serve, stdio, partial(load_editor_settings, config, flags))
    except (SettingsError, StoreError) as error:
        trio.run(Editor(stdio).turn_away, f"Tercet cannot start: {error}")
        if isinstance(error, StoreError):
            raise click.ClickException(str(error)) from None
        raise


async def _serve(stdio: Stdio, load: Callable[[], EditorSettings]) -> None:
    seen = _keys_version()
    loaded = load()
    settings = loaded.settings
    hidden = set(settings.secrets())
    configure_logging(settings.log_level, hidden)
    for notice in loaded.notices:
        click.echo(notice, err=True)

    def pick_up_keys() -> None:
        nonlocal seen
        if seen == (now := _keys_version()):
            return
        seen = now
        try:
            # All of it again: an address from `.env` lapses once the user has a key.
            fresh = load().settings
        except SettingsError as error:
            return log.warning("the stored key is not picked up", extra={"reason": str(error)})
        hidden.update(fresh.secrets())
        configure_logging(settings.log_level, hidden)
        runtime.hide(fresh.secrets())
        models.reconfigure(resolve_providers(fresh.providers, os.environ))

    async with (
        open_models(resolve_providers(settings.providers, os.environ), settings.model) as models,
        open_runtime(settings, models=models, for_editor=True, protected=loaded.files) as runtime,
    ):
        stdio.watch_input()
        sign_in = SignIn(("--login",), pick_up_keys)
        await runtime.serve_acp(stdio, sign_in=sign_in, notices=loaded.notices)


def _keys_version() -> tuple[int, int] | None:
    try:
        status = keys_file().stat()
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns
