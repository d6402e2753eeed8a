"""Just enough of the shell's grammar to tell which programs a command line runs.

Whatever is not understood here is reported as such, and never guessed at.
"""

import os
import re
from typing import NamedTuple

_VARIABLE = r"\$(?:[A-Za-z_]\w*|\{[A-Za-z_]\w*\}|[0-9?$!\#@*])"
_TOKEN = re.compile(
    rf"""
      (?P<space>[ \t]+)
    | (?P<continuation>\\\n)
    | (?P<redirection>&>>?|>[>&|]?|<[&>]?)
    | (?P<separator>&&|\|[|&]?|[;&\n])
    | \\(?P<escaped>.)
    | '(?P<single>[^']*+)'
    | "(?P<double>(?:[^"\\$`]++|\\.|{_VARIABLE})*+)"
    | (?P<variable>{_VARIABLE})
    | (?P<bare>[^ \t\n;&|<>()\\'"$`]+)
    """,
    re.VERBOSE | re.DOTALL | re.ASCII,
)
_CONTROL = re.compile("[\0-\x08\x0b-\x1f\x7f]")
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*(\[.*\])?\+?=", re.DOTALL)
_EXPANDING = re.compile(r"[*?\[{]|^~(?!/)")


class Word(NamedTuple):
    text: str
    """Without its quotes."""
    expands: bool = False
    """The shell may turn it into any number of other words."""


class Command(NamedTuple):
    words: list[Word]
    plain: bool
    """The words are all there is to it: no variable is set or used, and nothing is redirected."""


def parse(line: str) -> list[Command] | None:
    """The simple commands of a line. None for substitutions, subshells, comments and the like."""
    if _CONTROL.search(line):
        return None
    commands: list[Command] = []
    words: list[Word] = []
    pieces: list[re.Match[str]] = []
    plain, awaits_target, position = True, False, 0
    line += " \n"
    while position < len(line):
        token = _TOKEN.match(line, position)
        if token is None or (not pieces and token[0].startswith("#")):
            return None
        position, kind = token.end(), token.lastgroup
        if kind == "continuation":
            continue
        if kind not in ("space", "redirection", "separator"):
            pieces.append(token)
            plain &= not _has_variable(token)
            continue
        if pieces:
            spelling = "".join(piece[0] for piece in pieces)
            if awaits_target:
                awaits_target = False
            elif not words and _ASSIGNMENT.match(spelling):
                plain = False
            elif not (kind == "redirection" and spelling.isdigit()):
                words.append(_word(pieces))
            pieces = []
        if awaits_target and kind != "space":
            return None  # A here-document, or a redirection to nowhere.
        if kind == "redirection":
            plain, awaits_target = False, True
        elif kind == "separator":
            if words or not plain:
                commands.append(Command(words, plain))
            words, plain = [], True
    return commands


def guess(line: str) -> list[list[Word]]:
    """What looks like commands in any text. Good for refusing a line, never for allowing it."""
    unquoted = re.sub(r"""\\\n|\$?['"]|\\""", "", line)
    return [list(map(Word, part.split())) for part in re.split(r"[;&|()`\n]", unquoted)]


def is_assignment(word: Word) -> bool:
    return bool(_ASSIGNMENT.match(word.text))


def _has_variable(piece: re.Match[str]) -> bool:
    if piece.lastgroup == "double":
        return "$" in re.sub(r"(?s)\\.", "", piece[0])
    return piece.lastgroup == "variable"


def _word(pieces: list[re.Match[str]]) -> Word:
    text = "".join(map(_unquoted, pieces))
    if pieces[0][0].startswith("~/"):
        text = os.path.expanduser(text)
    expands = text not in ("[", "{", "{}") and any(
        _EXPANDING.search(piece[0]) if piece.lastgroup == "bare" else _has_variable(piece)
        for piece in pieces
    )
    return Word(text, expands)


def _unquoted(piece: re.Match[str]) -> str:
    text = piece[piece.lastgroup or 0]
    return re.sub(r'\\([$`"\\])|\\\n', r"\1", text) if piece.lastgroup == "double" else text
