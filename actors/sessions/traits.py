"""Agent functions, and what they can declare about themselves."""

from collections.abc import Awaitable, Callable, Iterable
from fnmatch import fnmatchcase
from typing import TypeVar

from msgspec import Struct

from ..content import FilePart, Message, media_type_of
from ..errors import UnsupportedContent
from .turn import Turn

Agent = Callable[[Turn], Awaitable[object]]
A = TypeVar("A", bound=Agent)


class Traits(Struct, frozen=True):
    accepts: tuple[str, ...] = ("text/plain", "application/json", "*/*")
    links: bool = True
    steerable: bool = False
    resumable: bool = False

    def check(self, message: Message) -> None:
        """Refuse a message with a part that the agent would have to drop."""
        if self.links and "*/*" in self.accepts:
            return
        for index, part in enumerate(message.parts):
            if isinstance(part, FilePart) and part.url is not None and not self.links:
                raise UnsupportedContent(
                    f"message.parts[{index}] is a link, which this agent does not fetch. "
                    "Send the file's content."
                )
            media_type = media_type_of(part)
            if not any(fnmatchcase(media_type, pattern) for pattern in self.accepts):
                raise UnsupportedContent(
                    f"message.parts[{index}] is {media_type[:100]!r}. "
                    f"This agent takes {', '.join(self.accepts)}."
                )


_DEFAULT = Traits()


def declare(
    *,
    accepts: Iterable[str] = _DEFAULT.accepts,
    links: bool = True,
    steerable: bool = False,
    resumable: bool = False,
) -> Callable[[A], A]:
    """Say what an agent function takes, so that anything else is refused before a task exists.

    `accepts` holds media types such as `image/*`; text parts count as `text/plain` and data parts
    as `application/json`. `links` says whether a file may come as a URL.

    A `steerable` agent calls `Turn.take_steering`, so a message may name its working task. A
    `resumable` one is safe to call again on a turn that a crash or a shutdown cut short.
    """
    patterns = [accepts] if isinstance(accepts, str) else accepts
    traits = Traits(tuple(pattern.lower() for pattern in patterns), links, steerable, resumable)

    def mark(agent: A) -> A:
        agent.tercet_traits = traits  # type: ignore[attr-defined]
        return agent

    return mark


def traits_of(agent: Agent) -> Traits:
    return getattr(agent, "tercet_traits", _DEFAULT)
