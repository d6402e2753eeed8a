"""Gathers the command line's settings from flags, variables and files.

`read_sources` turns each origin into a `Layer`, and `build_settings` merges them. Nothing is
imported or run in between, so a command can first refuse what it does not trust a layer with.
"""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import platformdirs
from msgspec import Struct

from tercet.runtime.agent_loader import anchor_agent
from tercet.runtime.settings import SECRET_KEYS, Settings
from tercet.runtime.settings_checks import VARIABLE_NAME
from tercet.runtime.settings_files import Dotenv, config_folder, keys_file, read_keys, read_toml
from tercet.runtime.settings_schema import (
    ANY_NAME,
    BadSetting,
    Key,
    SettingsError,
    Table,
    check_fields,
    declared_keys,
    matches,
    rewrite_text,
)
from tercet.transports.models.settings import PROVIDER_VARIABLES, providers_from_environment

FILE_NAME = "tercet.toml"

VARIABLES: dict[Key, str] = {
    ("server", "token"): "TERCET_TOKEN",
    ("server", "operator_token"): "TERCET_OPERATOR_TOKEN",
    **{("providers", *field): name for name, field in PROVIDER_VARIABLES.items()},
}

_PATH_KEYS = [key for key, kind in declared_keys(Settings) if kind is Path]


class Layer(Struct, frozen=True):
    origin: str
    """What an error calls it."""
    values: Table
    """Of the right types, with paths made absolute and `env:NAME` still as written."""
    file: Path | None = None
    found_nearby: bool = False
    """From a file that nobody named, which happened to be in the current folder."""


class Sources(Struct, frozen=True):
    layers: tuple[Layer, ...]
    """Each wins over those before it."""
    dotenv: Dotenv | None
    nearby: bool = True
    """Whether the current folder was looked in."""

    def files(self) -> list[Path]:
        files = [*(layer.file for layer in self.layers), self.dotenv.path if self.dotenv else None]
        return [file for file in dict.fromkeys(files) if file]


def read_sources(
    config: Path | None = None, flags: Mapping[Key, Any] | None = None, *, nearby: bool = True
) -> Sources:
    """Read every origin. A flag whose value is None was not given.

    Without `nearby`, no file is read merely for being in the current folder.
    """
    here = Path.cwd()
    state_dir = platformdirs.user_state_dir("tercet", appauthor=False)
    files = list(_file_layers(config, here, nearby))
    variables = _variables(files)
    dotenv = Dotenv.find(here) if nearby else None
    given = _merge([_nest(key, value) for key, value in (flags or {}).items() if value is not None])
    layers = (
        Layer("the defaults", {"state_dir": state_dir}),
        *_stored_key_layers(variables),
        *files,
        *_variable_layers(variables, dotenv),
        _checked_layer("the command line", given, here),
    )
    return Sources(layers, dotenv, nearby)


def build_settings(sources: Sources) -> Settings:
    """Merge the layers, or raise a `SettingsError` that names the one at fault."""

    def look_up_secret(key: Key, text: str) -> str:
        if not (text.startswith("env:") and matches(key, SECRET_KEYS)):
            return text
        name = text.removeprefix("env:").strip()
        if not VARIABLE_NAME.fullmatch(name):
            raise BadSetting(key, "`env:` must be followed by the name of a variable")
        value = os.environ.get(name) or (sources.dotenv and sources.dotenv.get(name))
        if not value:
            places = "the environment or .env" if sources.nearby else "the environment"
            raise BadSetting(key, f"the variable {name} is not set in {places}")
        return value

    merged: Table = {}
    for layer in sources.layers:
        # These two answer one question, so setting either replaces both.
        if layer.values.keys() & {"mode", "agent"}:
            merged.pop("mode", None)
            merged.pop("agent", None)
        merged = _merge([merged, layer.values])
    try:
        return Settings(**rewrite_text(merged, look_up_secret))
    except BadSetting as error:
        key = error.key
        culprit = max(reversed(sources.layers), key=lambda layer: _depth(layer.values, key))
        raise SettingsError(f"{culprit.origin}: {error}") from None


def nearby_file(here: Path) -> Path | None:
    path = here / FILE_NAME
    return path if os.path.lexists(path) and here != config_folder() else None


def _file_layers(config: Path | None, here: Path, nearby: bool) -> Iterator[Layer]:
    if os.path.lexists(users_own := config_folder() / FILE_NAME):
        yield _file_layer(users_own)
    if config is not None:
        yield _file_layer(here / os.path.expanduser(config))
    elif nearby and (path := nearby_file(here)):
        yield _file_layer(path, found_nearby=True)


def _file_layer(path: Path, found_nearby: bool = False) -> Layer:
    layer = _checked_layer(str(path), read_toml(path), path.parent)
    return Layer(layer.origin, layer.values, path, found_nearby)


def _checked_layer(origin: str, values: Table, folder: Path) -> Layer:
    # Checked before the merge, which would hide a mistake beneath a layer that overrides it.
    try:
        check_fields(Settings, values)
    except BadSetting as error:
        raise SettingsError(f"{origin}: {error}") from None

    def anchor(key: Key, text: str) -> str:
        if key[0] in ("agent", "extra_tools"):
            return anchor_agent(text, folder)
        return str(folder / os.path.expanduser(text)) if matches(key, _PATH_KEYS) else text

    return Layer(origin, rewrite_text(values, anchor))


def _variables(files: Sequence[Layer]) -> dict[Key, str]:
    variables = dict(VARIABLES)

    def note_key_variable(key: Key, text: str) -> str:
        # This replaces a built-in variable, whose key must not go to a server it is not meant for.
        if matches(key, [("providers", ANY_NAME, "api_key_env")]):
            variables[*key[:-1], "api_key"] = text
        return text

    for layer in files:
        rewrite_text(layer.values, note_key_variable)
    # A bad name is refused when the settings are built.
    return {key: name for key, name in variables.items() if VARIABLE_NAME.fullmatch(name)}


def _stored_key_layers(variables: Mapping[Key, str]) -> Iterator[Layer]:
    stored = read_keys()
    for key, name in variables.items():
        if key[-1] == "api_key" and stored.get(name):
            yield Layer(f"{name} in {keys_file()}", _nest(key, stored[name]), keys_file())


def _variable_layers(variables: Mapping[Key, str], dotenv: Dotenv | None) -> Iterator[Layer]:
    """One layer a variable, from the environment or else from `.env`."""
    for key, name in variables.items():
        if value := os.environ.get(name):
            yield Layer(f"{name} in the environment", _variable_table(key, name, value))
        elif dotenv and (value := dotenv.get(name)):
            table = _variable_table(key, name, value)
            yield Layer(f"{name} in {dotenv.path}", table, dotenv.path, found_nearby=True)


def _variable_table(key: Key, name: str, value: str) -> Table:
    if PROVIDER_VARIABLES.get(name) == key[1:]:
        return {"providers": providers_from_environment({name: value})}
    return _nest(key, value)


def _nest(key: Key, value: Any) -> Table:
    return {str(key[0]): _nest(key[1:], value) if key[1:] else value}


def _merge(tables: Sequence[Table]) -> Table:
    merged: Table = {}
    for table in tables:
        for name, value in table.items():
            both_tables = isinstance(value, dict) and isinstance(merged.get(name), dict)
            merged[name] = _merge([merged[name], value]) if both_tables else value
    return merged


def _depth(values: Any, key: Key) -> int:
    """How many leading parts of `key` these values have."""
    if key and isinstance(values, dict) and key[0] in values:
        return 1 + _depth(values[key[0]], key[1:])
    return 0
