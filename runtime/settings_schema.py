"""Builds settings structs from tables, with errors that a person can act on.

All that is known of a key comes from its struct's annotation, so a new field needs no code here.
msgspec checks single values; tables are walked by hand, because its errors leave out the keys of
a dict and know nothing of near misses. No error repeats a value: it may be a misplaced secret.
"""

import difflib
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

import msgspec

Key = tuple[str | int, ...]
Table = dict[str, Any]

ANY_NAME = "*"
"""In a key pattern, a name that the user chooses, such as a provider's."""


class SettingsError(ValueError):
    """The settings cannot be used. The message is one line, and holds no secret."""


class BadSetting(SettingsError):
    """One key is at fault, which lets the loader say where that key was set."""

    def __init__(self, key: Key, problem: str) -> None:
        super().__init__(key, problem)
        self.key = key
        self.problem = problem

    def __str__(self) -> str:
        return f"{spell(self.key)}: {self.problem}"


def spell(key: Key) -> str:
    """Write a key as TOML does, such as `card.skills[0].id`."""
    text = ""
    for part in key:
        if isinstance(part, int):
            text += f"[{part}]"
        else:
            text += "." + (part if re.fullmatch(r"[\w*-]+", part) else json.dumps(part))
    return text.removeprefix(".")


def nearest(word: str, choices: Iterable[str], cutoff: float = 0.6) -> str | None:
    folded = {choice.casefold(): choice for choice in choices}
    matches = difflib.get_close_matches(word.casefold(), folded, n=1, cutoff=cutoff)
    return folded[matches[0]] if matches else None


def declared_keys(kind: Any, prefix: Key = ()) -> Iterator[tuple[Key, Any]]:
    """Yield the pattern and type of every key beneath a struct, tables included."""
    if _is_struct(kind):
        for field in msgspec.structs.fields(kind):
            key, inner = (*prefix, field.name), _without_none(field.type)
            yield key, inner
            yield from declared_keys(inner, key)
    elif get_origin(kind) is dict:
        yield from declared_keys(get_args(kind)[1], (*prefix, ANY_NAME))
    elif get_origin(kind) is tuple:
        yield from declared_keys(get_args(kind)[0], prefix)


def matches(key: Key, patterns: Iterable[Key]) -> bool:
    return any(
        len(pattern) == len(key)
        and all(wanted in (part, ANY_NAME) for wanted, part in zip(pattern, key, strict=True))
        for pattern in patterns
    )


def rewrite_text(value: Any, change: Callable[[Key, str], str], key: Key = ()) -> Any:
    """Copy nested tables, passing each string through `change`."""
    match value:
        case str():
            return change(key, value)
        case dict():
            return {name: rewrite_text(item, change, (*key, name)) for name, item in value.items()}
        case list() | tuple():
            return [rewrite_text(item, change, (*key, at)) for at, item in enumerate(value)]
    return value


def check_fields(root: type[msgspec.Struct], table: Mapping[str, Any]) -> Table:
    """Return the values of `table` as the types that `root` declares, or raise `BadSetting`."""
    return _Builder(root).fields(table, root, ())


class _Builder:
    def __init__(self, root: type[msgspec.Struct]) -> None:
        self._root = root

    def fields(self, table: Mapping[str, Any], kind: type[msgspec.Struct], key: Key) -> Table:
        fields = {field.name: field for field in msgspec.structs.fields(kind)}
        for name in table:
            if name not in fields:
                raise BadSetting((*key, name), f"unknown key; {self._hint(name, list(fields))}")
        for name, field in fields.items():
            if field.required and name not in table:
                raise BadSetting((*key, name), "is required")
        return {name: self._value(table[name], fields[name].type, (*key, name)) for name in table}

    def _value(self, value: Any, kind: Any, key: Key) -> Any:
        if value is None and NoneType in get_args(kind):
            return None
        kind = _without_none(kind)
        if _is_struct(kind):
            table = msgspec.structs.asdict(value) if isinstance(value, kind) else value
            fields = self.fields(_single(table, Table, key), kind, key)
            try:
                return kind(**fields)
            except ValueError as error:  # From the struct's own checks.
                raise BadSetting(key, str(error)) from None
        if get_origin(kind) is dict:
            items = _single(value, Table, key).items()
            return {
                name: self._value(item, get_args(kind)[1], (*key, name)) for name, item in items
            }
        if get_origin(kind) is tuple:
            items = enumerate(_single(value, list, key))
            return tuple(self._value(item, get_args(kind)[0], (*key, at)) for at, item in items)
        if get_origin(kind) is Literal:
            return _choice(value, get_args(kind), key)
        if kind is Path:
            return _path(value, key)
        return _single(value, kind, key)

    def _hint(self, name: str, siblings: list[str]) -> str:
        homes: dict[str, list[Key]] = {}
        for key, _ in declared_keys(self._root):
            homes.setdefault(str(key[-1]), []).append(key)
        # A close sibling first; then a key of another table, before a far-fetched sibling.
        sibling = nearest(name, siblings, 0.9)
        found = sibling or nearest(name, homes, 0.9) or nearest(name, siblings)
        found = found or nearest(name, homes, 0.7)
        if found is None:
            return f"the keys here are {', '.join(siblings)}"
        if found in siblings:
            return f"did you mean `{found}`?"
        places = (
            f"under [{spell(key[:-1]).replace(ANY_NAME, 'NAME')}]"
            if key[:-1]
            else "at the top, before any [table]"
            for key in homes[found]
        )
        return f"did you mean `{found}` {' or '.join(places)}?"


_TOML_WORDS = {
    "`str`": "text in quotes",
    "`int`": "a whole number",
    "`float`": "a number",
    "`bool`": "true or false",
    "`object`": "a table",
    "`array`": "a [list]",
    "Expected": "expected",
}


def _single(value: Any, kind: Any, key: Key) -> Any:
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        problem = re.sub(r"`\w+`|^\w+", lambda word: _TOML_WORDS.get(word[0], word[0]), str(error))
        raise BadSetting(key, problem) from None


def _choice(value: Any, choices: tuple[str, ...], key: Key) -> Any:
    if value in choices:
        return value
    problem = f"must be one of {', '.join(map(json.dumps, choices))}"
    if close := nearest(str(value), choices):
        problem += f'; did you mean "{close}"?'
    raise BadSetting(key, problem)


def _path(value: Any, key: Key) -> Path:
    text = os.fspath(value) if isinstance(value, os.PathLike) else _single(value, str, key)
    if not text.strip() or re.search(r"[\x00-\x1f]", text):
        # In "C:\temp\new", TOML reads a tab and a line break.
        raise BadSetting(key, "must be a path; one with backslashes goes in 'single quotes'")
    return Path(os.path.expanduser(text))


def _is_struct(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, msgspec.Struct)


def _without_none(kind: Any) -> Any:
    if get_origin(kind) in (Union, UnionType):
        others = [member for member in get_args(kind) if member is not NoneType]
        if len(others) == 1:
            return others[0]
    return kind
