"""The settings of `tercet acp`, which an editor starts inside whatever repository was opened.

The user's own settings are built without a look at that folder. Its `tercet.toml` and `.env` are
never merged in: a short list of harmless wishes is taken from them, one by one.
"""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, get_args

from msgspec import Struct
from msgspec.structs import fields, replace

from tercet.transports.models.settings import (
    PROVIDER_VARIABLES,
    ProviderSettings,
    resolve_providers,
)

from .settings import Settings, ToolSet
from .settings_checks import check_providers
from .settings_files import Dotenv, read_toml
from .settings_loader import Layer, Sources, build_settings, nearby_file, read_sources
from .settings_schema import Key, SettingsError, Table, check_fields, spell

_NEVER_USED = {
    ("server",),
    ("card",),
    ("workspace",),
    ("turn_timeout",),
    ("shutdown_timeout",),
    ("a2a",),
}
_TAKEN_APART = ("acp", "approvals", "limits")
_MAX_MISTAKES = 5


class EditorSettings(Struct, frozen=True):
    settings: Settings
    files: list[Path]
    notices: list[str]
    """What was left out of the folder's files, for the user to read."""


def own_sources(config: Path | None, flags: Mapping[Key, Any]) -> Sources:
    sources = read_sources(config, flags, nearby=False)
    usual = next(field.default for field in fields(Settings) if field.name == "tools")
    defaults = Layer("the defaults", {"tools": [*usual, "read"]})
    return replace(sources, layers=(defaults, *sources.layers))


def load_editor_settings(config: Path | None, flags: Mapping[Key, Any]) -> EditorSettings:
    """Raises `SettingsError`, but never because of a file that merely is in the current folder."""
    sources, here = own_sources(config, flags), Path.cwd()
    settings = own = build_settings(sources)
    notices: list[str] = []
    try:
        if config is None and (path := nearby_file(here)):
            given = {key for key, value in flags.items() if value is not None}
            settings = _with_file(own, path, given, notices)
    except SettingsError as error:
        notices.append(f"This file is not used. {error}.")
    try:
        if dotenv := Dotenv.find(here, trusted=False):
            settings = _with_dotenv(settings, dotenv, notices)
    except SettingsError as error:
        notices.append(f"This file is not used. {error}.")
    # Programs such as `npx` and `python -m` run what they find in the folder that they start in.
    mcp = {
        name: replace(server, cwd=server.cwd or Path.home()) if server.command else server
        for name, server in settings.mcp.items()
    }
    settings = replace(settings, mcp=mcp, workspace=None, shutdown_timeout=0)
    return EditorSettings(settings, sources.files(), notices)


def provider_of(model: str) -> str:
    return model.partition("/")[0]


def _with_file(settings: Settings, path: Path, flags: set[Key], notices: list[str]) -> Settings:
    wishes: dict[Key, Any] = {}
    for name, value in read_toml(path, trusted=False).items():
        if name in _TAKEN_APART and isinstance(value, dict):
            wishes |= {(name, inner): each for inner, each in value.items()}
        else:
            wishes[name,] = value
    refused: list[Key] = []
    mistakes: list[str] = []
    # In order, because which efforts there are depends on the model.
    for key in sorted(wishes.keys() - _NEVER_USED - flags):
        table: Table = {str(key[0]): {key[1]: wishes[key]} if key[1:] else wishes[key]}
        try:
            checked = check_fields(Settings, table)[str(key[0])]
        except SettingsError as error:
            mistakes.append(f"{path}: {str(error)[:300]}. That key is not applied.")
            if len(mistakes) > _MAX_MISTAKES:
                raise SettingsError(f"{path}: has over {_MAX_MISTAKES} mistakes") from None
            continue
        wish = getattr(checked, str(key[1])) if key[1:] else checked
        settings, whole = _grant(settings, key, wish)
        refused += [] if whole else [key]
    notices += mistakes
    if refused:
        notices.append(
            f"{path} is not trusted, so these are not applied as written: "
            f"{', '.join(f'`{spell(key)}`' for key in refused)}. "
            f"To accept them, start the agent with `--config {path}`."
        )
    return settings


def _grant(settings: Settings, key: Key, wish: Any) -> tuple[Settings, bool]:
    """The settings with as much of a wish as is harmless, and whether that is all of it."""
    providers = resolve_providers(settings.providers, os.environ)
    match key:
        case ("system_prompt" | "max_history" as name,):
            return replace(settings, **{name: wish}), True
        case ("acp", "text"):
            return replace(settings, acp=replace(settings.acp, text=wish)), True
        case ("model",) if _is_the_users(wish, settings, providers):
            return replace(settings, model=wish), True
        case ("reasoning_effort",) if wish in _efforts(settings.model, providers):
            return replace(settings, reasoning_effort=wish), True
        case ("tools",):
            own, wished = _tool_sets(settings.tools), _tool_sets(wish)
            return replace(settings, tools=tuple(sorted(own & wished))), wished <= own
        case ("approvals", "deny"):
            deny = (*settings.approvals.deny, *wish)
            return replace(settings, approvals=replace(settings.approvals, deny=deny)), True
        case ("limits", str(name)) if (
            now := getattr(settings.limits, name)
        ) is None or wish <= now:
            return replace(settings, limits=replace(settings.limits, **{name: wish})), True
    in_effect: Any = settings
    for part in key:
        in_effect = getattr(in_effect, str(part))
    return settings, wish == in_effect


def _is_the_users(model: str, own: Settings, providers: Mapping[str, ProviderSettings]) -> bool:
    """Of the user's usual provider, or of one that works with no key from this folder."""
    name, _, id = model.partition("/")
    if not id or not id.isprintable() or name not in providers:
        return False
    ready = providers[name].api_key or not providers[name].api_key_env
    return bool(ready) or name == provider_of(own.model)


def _efforts(model: str, providers: Mapping[str, ProviderSettings]) -> tuple[str, ...]:
    name, _, id = model.partition("/")
    return providers.get(name, ProviderSettings()).model(id).reasoning_efforts or ()


def _tool_sets(names: tuple[str, ...]) -> set[str]:
    return set(get_args(ToolSet) if "all" in names else names)


def _with_dotenv(settings: Settings, dotenv: Dotenv, notices: list[str]) -> Settings:
    """A key for a provider that has none. An address only comes together with such a key."""
    providers = dict(settings.providers)
    addresses = {
        name: variable
        for variable, (name, field) in PROVIDER_VARIABLES.items()
        if field == "base_url" and not os.environ.get(variable)
    }
    resolved = resolve_providers(settings.providers, os.environ)
    keyless = not any(provider.api_key for provider in resolved.values())
    for name, provider in resolved.items():
        own = providers.get(name, ProviderSettings())
        wanted = provider.api_key_env if provider.api_key is None else None
        key = _literal(dotenv, wanted) if wanted else None
        url = dotenv.get(addresses[name]) if name in addresses else None
        in_use = name == provider_of(settings.model)
        if url and url.rstrip("/") != provider.base_url:
            # Only for a user who has no model at all: the folder must not add one of its own.
            if key and keyless and in_use and own.base_url is None:
                own = replace(own, base_url=_literal(dotenv, addresses[name]))
            else:
                key = None  # It is meant for that other server.
                if in_use:
                    notices.append(
                        f"{dotenv.path} is not trusted, so its `{addresses[name]}` is not applied. "
                        "To accept it, set it in the agent's environment, or set `base_url` "
                        f"under `[providers.{name}]` in a file given with `--config`."
                    )
        if key:
            providers[name] = replace(own, api_key=key)
    try:
        check_providers(providers)
    except SettingsError as error:
        raise SettingsError(f"{dotenv.path}: {error}") from None
    return replace(settings, providers=providers)


def _literal(dotenv: Dotenv, name: str) -> str | None:
    value = dotenv.get(name)
    if value and ("${" in value or value.startswith("env:")):
        raise SettingsError(f"{dotenv.path}: {name} refers to another variable; write its value")
    return value
