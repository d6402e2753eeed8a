"""Turning errors, and a server's own words, into text that is safe to show."""

import ssl
from collections.abc import Iterable

_SHORTEST_SECRET = 4


def reason_for(error: BaseException) -> str:
    """The words of the innermost cause: the libraries' wrappers say only that something failed."""
    while True:
        if isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        elif error.__cause__ is not None:
            error = error.__cause__
        else:
            break
    if isinstance(error, ConnectionRefusedError):
        return "nothing is listening at its URL"
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is not trusted ({error.verify_message})"
    return str(error) or type(error).__name__


def blank(text: str, secrets: Iterable[str]) -> str:
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET:
            text = text.replace(secret, "***")
    return text


def one_line(text: str) -> str:
    return " ".join("".join(char if char.isprintable() else " " for char in text).split())
