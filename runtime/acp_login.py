"""`tercet acp --login`: asks for a provider's key in a terminal, and stores it."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click

from tercet.transports.models.settings import ProviderSettings, printable_url, resolve_providers

from .acp_settings import own_sources, provider_of
from .settings import Settings
from .settings_checks import check_providers
from .settings_files import keys_file, store_key
from .settings_loader import build_settings
from .settings_schema import BadSetting, Key, SettingsError


def log_in(config: Path | None, flags: Mapping[Key, Any]) -> None:
    settings = build_settings(own_sources(config, flags))
    name, provider = provider_of(settings.model), _provider(settings)
    if provider.api_key_env is None:
        raise SettingsError(
            f"The provider {name} asks for no key. If it needs one, set api_key_env "
            f"under [providers.{name}] first."
        )
    key = _ask(f"API key for {name} ({printable_url(provider.base_url or '')})").strip()
    if not key:
        raise SettingsError("Nothing was stored: the key is empty.")
    try:
        check_providers({name: ProviderSettings(base_url=provider.base_url, api_key=key)})
    except BadSetting as error:
        raise SettingsError(f"Nothing was stored: {error}.") from None
    store_key(provider.api_key_env, key)
    click.echo(f"Stored in {keys_file()}.")
    if _provider(build_settings(own_sources(config, flags))).api_key != key:
        click.echo(
            f"It is not used while {provider.api_key_env} or api_key under [providers.{name}] "
            "gives another key.",
            err=True,
        )


def _provider(settings: Settings) -> ProviderSettings:
    providers = resolve_providers(settings.providers, os.environ)
    if (name := provider_of(settings.model)) not in providers:
        raise SettingsError(f"model: {name!r} is not one of the providers {', '.join(providers)}")
    return providers[name]


def _ask(question: str) -> str:
    if sys.stdin.isatty():
        return str(click.prompt(question, hide_input=True))
    return sys.stdin.readline()
