"""The files that hold settings: TOML, `.env`, and the keys that a sign-in has stored."""

import io
import os
import re
import unicodedata
from pathlib import Path

import platformdirs

from tercet.runtime.settings_checks import VARIABLE_NAME
from tercet.runtime.settings_schema import SettingsError, Table

_QUOTING = 'text goes in straight "quotes", and true and false are in lower case'
_BACKSLASHES = "text with backslashes goes in 'single quotes'"
_TOML_HINTS = {
    "Invalid statement": "a line is `key = value`, a [table] or a # comment",
    "Invalid value": _QUOTING,
    "Expected newline": _QUOTING,
    "Unescaped": _BACKSLASHES,
    "Invalid hex value": _BACKSLASHES,
    "Cannot overwrite": "a key may be set only once",
}

_MAX_UNTRUSTED_BYTES = 64 * 1024
_MAX_UNTRUSTED_DOTS = 500
"""On one line. The memory that tomllib needs for a dotted key grows with their square."""


def config_folder() -> Path:
    return platformdirs.user_config_path("tercet", appauthor=False)


def keys_file() -> Path:
    return config_folder() / "keys.toml"


def read_keys() -> dict[str, str]:
    """Each under the name of the variable that it stands in for."""
    keys = read_toml(path) if os.path.exists(path := keys_file()) else {}
    if not all(isinstance(key, str) for key in keys.values()):
        raise SettingsError(f'{path}: each line must be VARIABLE = "key"')
    return keys


def store_key(variable: str, key: str) -> None:
    import tempfile

    import tomli_w

    path, keys = keys_file(), read_keys() | {variable: key}
    try:
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        # Private from its first byte, and never seen half written by a running agent.
        with tempfile.NamedTemporaryFile(dir=path.parent, suffix=".key", delete=False) as draft:
            tomli_w.dump(keys, draft.file)
        os.replace(draft.name, path)
    except OSError as error:
        raise SettingsError(f"{path}: cannot be written: {error.strerror}") from None


def read_toml(path: Path, *, trusted: bool = True) -> Table:
    import tomllib

    text = _read_text(path, trusted)
    if not trusted and any(line.count(".") > _MAX_UNTRUSTED_DOTS for line in text.split("\n")):
        raise SettingsError(f"{path}: has a line with over {_MAX_UNTRUSTED_DOTS} dots")
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise SettingsError(f"{path}: nested too deeply") from None
    except ValueError as error:
        raise SettingsError(f"{path}: not valid TOML: {error}{_hint(str(error), text)}") from None


def _hint(complaint: str, text: str) -> str:
    # Pasted text brings look-alikes, such as no-break spaces and curly quotes.
    if place := re.search(r"line (\d+), column (\d+)", complaint):
        line, column = map(int, place.groups())
        char = text.split("\n")[line - 1][column - 1 : column]
        if not char.isascii() and not char.isalnum():
            return f"; retype the {unicodedata.name(char, 'character').lower()} there"
    hints = (hint for start, hint in _TOML_HINTS.items() if complaint.startswith(start))
    return "".join(f"; {hint}" for hint in hints)


class Dotenv:
    """The variables of a `.env` file, which stay out of `os.environ`.

    The file is often shared with other programs, so a line that cannot be read is an error only
    if it names a variable that is asked for. In one that is not trusted, `${OTHER}` stays as it is.
    """

    def __init__(self, path: Path, *, trusted: bool = True) -> None:
        from dotenv.main import resolve_variables
        from dotenv.parser import Binding, parse_stream

        self.path = path
        pairs = []
        self._unreadable: list[Binding] = []
        for line in parse_stream(io.StringIO(_read_text(path, trusted))):
            if line.key and line.value is not None and VARIABLE_NAME.fullmatch(line.key):
                pairs.append((line.key, line.value))
            elif line.key or line.error:
                self._unreadable.append(line)
        self._values = resolve_variables(pairs, override=False) if trusted else dict(pairs)
        self._in_any_case = {name.upper(): value for name, value in self._values.items()}

    @classmethod
    def find(cls, folder: Path, *, trusted: bool = True) -> "Dotenv | None":
        path = folder / ".env"
        # A virtual environment often has this name.
        return cls(path, trusted=trusted) if os.path.exists(path) and not path.is_dir() else None

    def get(self, name: str) -> str | None:
        for line in self._unreadable:
            text, first_line = line.original
            if mention := re.search(rf"\b{re.escape(name)}\b", text, re.IGNORECASE):
                number = first_line + text.count("\n", 0, mention.start())
                raise SettingsError(
                    f"{self.path}: cannot read {name} at line {number}; "
                    "write NAME=value, and close any quotes on or above that line"
                )
        return self._values.get(name, self._in_any_case.get(name.upper()))


def _read_text(path: Path, trusted: bool) -> str:
    try:
        # A link may lead to a device or a pipe, which never ends.
        if not (trusted or (path.is_file() and path.stat().st_size <= _MAX_UNTRUSTED_BYTES)):
            raise SettingsError(f"{path}: is no plain file of up to {_MAX_UNTRUSTED_BYTES} bytes")
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise SettingsError(f"{path}: cannot be read: {error.strerror}") from None
    except UnicodeDecodeError:
        text = None
    if text is None or "\0" in text:
        raise SettingsError(f"{path}: is not UTF-8 text; save it as UTF-8")
    return text
