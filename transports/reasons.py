"""Turning errors, and a server's own words, into text that is safe to show."""

from collections.abc import Iterable

_SHORTEST_SECRET = 4


def reason_for(error: BaseException) -> str:
    """The words of the innermost cause: the libraries' wrappers say only that something failed."""
    if isinstance(error, BaseExceptionGroup):
        return reason_for(error.exceptions[0])
    if error.__cause__ is not None:
        return reason_for(error.__cause__)
    return str(error) or type(error).__name__


def blank(text: str, secrets: Iterable[str]) -> str:
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET:
            text = text.replace(secret, "***")
    return text


def one_line(text: str) -> str:
    return " ".join("".join(char if char.isprintable() else " " for char in text).split())
