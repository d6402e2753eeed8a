"""Patterns as in `.gitignore`, matched by RE2.

With Python's own engine, one line of a stranger's ignore file could stall the whole process.
"""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from ..tool import ToolError

_TOKEN = re.compile(
    r"""
      (?P<folders>(?<![^/])\*\*/)
    | (?P<everything>(?<=/)\*\*$)
    | (?P<any>\*+)
    | (?P<one>\?)
    | \[ (?P<inverted>[!^])?+ (?P<set>\]?+ (?:\[:\w+:\]|\\.|[^\]])*+) (?P<closed>\])?
    | \\? (?P<literal>.)
    """,
    re.VERBOSE | re.DOTALL,
)
_WILDCARDS = {"folders": "(?:.*/)?", "everything": ".+", "any": "[^/]*", "one": "[^/]"}


def load_re2() -> tuple[Any, Any]:
    """The library, and options for it. It takes linear time, and lets other threads run."""
    import re2  # type: ignore[import-untyped]

    options = re2.Options()
    options.never_capture, options.log_errors = True, False
    return re2, options


class Globs:
    """As with git, the last pattern that matches decides, and a malformed one matches nothing."""

    def __init__(self, lines: Iterable[str]) -> None:
        re2, options = load_re2()
        options.dot_nl = True
        self._set = re2.Set.FullMatchSet(options)
        self._includes: list[bool] = []
        for line in lines:
            with suppress(ValueError, re2.error):
                if line.strip() and not line.startswith("#"):
                    self._set.Add(os.fsencode(_as_regex(line.removeprefix("!"))))
                    self._includes.append(not line.startswith("!"))
        try:
            self._set.Compile()
        except re2.error:
            raise ToolError("An ignore file is too complex to use. Set include_ignored.") from None

    def __len__(self) -> int:
        return len(self._includes)

    def match(self, path: str, is_folder: bool) -> bool | None:
        """True if matched, False if excepted by a `!`, and None if not mentioned."""
        found = self._set.Match((("d" if is_folder else "f") + path).encode(errors="replace"))
        return self._includes[max(found)] if found else None


def _as_regex(pattern: str) -> str:
    """For a path that comes after `d` if it is a folder, or else `f`."""
    trimmed = pattern.rstrip(" ")
    pattern = pattern[: len(trimmed) + trimmed.endswith("\\")]
    kind = "d" if pattern.endswith("/") else "."
    pattern = pattern.removesuffix("/")
    anchored = pattern.removeprefix("/") if "/" in pattern else f"**/{pattern}"
    return kind + "".join(map(_translate, _TOKEN.finditer(anchored)))


def _translate(token: re.Match[str]) -> str:
    if token.lastgroup in _WILDCARDS:
        return _WILDCARDS[token.lastgroup]
    if token["closed"]:
        return f"[^{token['set']}/]" if token["inverted"] else f"[{token['set']}]"
    if token["literal"] is None or token[0] == "\\":
        raise ValueError("a bracket or an escape is unfinished")
    return rf"\x{{{ord(token['literal']):x}}}"
