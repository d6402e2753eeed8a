"""Why an attempt failed, whether another may help, and what to tell the user."""

import re
import time
from collections.abc import Iterable
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

import msgspec

from ..reasons import blank, one_line

_MAX_QUOTED = 400
_OVERFLOW = re.compile(
    r"maximum context length|context_length_exceeded|exceed_context_size_error"
    r"|exceeds the (available )?context|prompt is too long",
    re.IGNORECASE,
)


class AttemptFailed(Exception):
    """`problem` continues a sentence that opens with the server's name.

    `quote` is the server's or a library's own text, so it may be huge or hold the key.
    """

    def __init__(
        self,
        problem: str,
        quote: str = "",
        *,
        advice: str = "",
        retry: bool = False,
        retry_after: float | None = None,
        overflow: bool = False,
    ) -> None:
        super().__init__(problem)
        self.problem = problem
        self.quote = quote
        self.advice = advice
        self.retry = retry
        self.retry_after = retry_after
        self.overflow = overflow

    def describe(self, secrets: Iterable[str]) -> str:
        # Before the cut, which could leave half a key behind.
        quote = blank(self.quote, secrets)
        shown = one_line(quote[:_MAX_QUOTED]) + ("…" if len(quote) > _MAX_QUOTED else "")
        return f'{self.problem}: "{shown}"' if shown else self.problem


def refusal(status: int, body: bytes, retry_after: str | None, key_setting: str) -> AttemptFailed:
    """The failure that an HTTP response other than a stream stands for."""
    try:
        report = msgspec.json.decode(body)
    except (ValueError, RecursionError):
        report = body.decode(errors="replace")
    failure = reported_error(report, status)
    if status in (401, 403):
        failure.advice = f"Check {key_setting}."
    failure.retry_after = _seconds(retry_after) if retry_after else None
    return failure


def reported_error(report: Any, status: int | None = None) -> AttemptFailed:
    """The failure that a server reported, with an HTTP status or in the midst of a stream."""
    error = report.get("error", report) if isinstance(report, dict) else report
    fields = error if isinstance(error, dict) else {}
    message = str(fields.get("message") or fields.get("detail") or error)
    words = f"{fields.get('type')} {fields.get('code')} {message}"
    if status is None and isinstance(code := fields.get("code"), int) and 400 <= code < 600:
        status = code

    def failure(problem: str, advice: str = "", **traits: Any) -> AttemptFailed:
        label = f" (HTTP {status})" if status else ""
        return AttemptFailed(problem + label, message, advice=advice, **traits)

    if status != 429 and _OVERFLOW.search(words):
        return failure("found the prompt too long", "Shorten the conversation.", overflow=True)
    if status == 402 or "insufficient_quota" in words:
        return failure("found no balance on the account", "Top it up with the provider.")
    if status is None:
        return failure("failed in mid-reply", retry=True)
    if status in (401, 403):
        return failure("refused the API key")
    if status == 429:
        return failure("is limiting requests", "Try again later.", retry=True)
    if status == 408 or status >= 500:
        return failure("failed", "Try again later.", retry=True)
    if status in (404, 405):
        advice = "Check the model's name, and base_url, which for most servers ends in /v1."
        return failure("has no such model or path", advice)
    if status >= 400:
        return failure("refused the request")
    if status >= 300:
        return failure("sent a redirect, which is never followed", "Set base_url to its target.")
    return failure("did not answer with an event stream", "Check base_url.")


def _seconds(retry_after: str) -> float | None:
    """`Retry-After` holds seconds or a date."""
    with suppress(ValueError):
        return max(0.0, float(retry_after))
    with suppress(ValueError, OverflowError):
        return max(0.0, parsedate_to_datetime(retry_after).timestamp() - time.time())
    return None
