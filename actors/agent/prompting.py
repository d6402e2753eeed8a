"""Messages as a model reads them."""

from html import escape

import msgspec

from ..content import DataPart, FilePart, Message, Part, media_type_of
from ..model import AssistantMessage, ChatMessage, Image, ModelInfo, UserMessage

TEXT_TYPES = (
    "text/plain",
    "application/json",
    "text/*",
    "application/xml",
    "application/yaml",
    "application/toml",
)
IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")


_IMAGE_TOKENS = 1000
_TITLE_WORDS = 5
_TITLE_LENGTH = 40

CUT_OFF = {
    "length": ("The reply is incomplete: the model reached its output limit.", "max_tokens"),
    "content_filter": ("The reply is incomplete: the provider's filter stopped it.", "refusal"),
}
"""By finish reason: what to fail the task with, and the code for it."""


def readable_types(model: ModelInfo | None) -> tuple[str, ...]:
    return TEXT_TYPES + IMAGE_TYPES if model is not None and model.images else TEXT_TYPES


def why_unreadable(message: Message, model: ModelInfo) -> str | None:
    """What keeps the model from being shown all of this message, if anything does."""
    for index, part in enumerate(message.parts):
        if isinstance(part, FilePart) and part.content is not None:
            if (media_type := media_type_of(part)) not in IMAGE_TYPES:
                if _decoded(part.content) is None:
                    return f"message.parts[{index}] is {media_type!r}, but not UTF-8 text."
            elif not model.images:
                return f"message.parts[{index}] is {media_type!r}, and {model.name} sees no images."
    return None


def to_chat(message: Message) -> ChatMessage:
    shown = [_show(part) for part in message.parts]
    text = "\n".join([item for item in shown if isinstance(item, str)])
    if message.role == "agent":
        return AssistantMessage(text)
    return UserMessage(text, tuple(item for item in shown if isinstance(item, Image)))


def without_images(message: ChatMessage) -> ChatMessage:
    """For history that another model saw."""
    if isinstance(message, UserMessage) and message.images:
        return UserMessage(f"{message.text}\n[An image was here, which this model cannot see.]")
    return message


def tokens_in(message: ChatMessage) -> int:
    """An estimate. Counting bytes and not characters keeps it near for Chinese too."""
    text, images = message.text, 0
    if isinstance(message, AssistantMessage):
        text += message.reasoning + "".join([c.name + c.arguments for c in message.tool_calls])
    elif isinstance(message, UserMessage):
        images = len(message.images)
    return 4 + len(text.encode()) // 4 + images * _IMAGE_TOKENS


def text_tokens_in(message: ChatMessage) -> int:
    """Without reasoning and images, which a provider may leave out or count in its own way."""
    return len(message.text.encode()) // 4


def abridge(text: str, limit: int) -> str:
    """The text, without its middle if it is longer than `limit`."""
    if len(text) <= limit:
        return text
    head, tail = text[: limit - limit // 5], text[len(text) - limit // 5 :]
    return f"{head}\n[{len(text) - limit} characters are left out here.]\n{tail}"


def title_for(text: str) -> str:
    words = " ".join(text[:1000].split()[:_TITLE_WORDS])
    return "".join(filter(str.isprintable, words))[:_TITLE_LENGTH].strip()


def _show(part: Part) -> str | Image:
    if isinstance(part, DataPart):
        return msgspec.json.encode(part.data).decode()
    if not isinstance(part, FilePart):
        return part.text
    name, media_type = escape(part.name or "unnamed"), media_type_of(part)
    if part.content is None:
        return f'<link name="{name}" uri="{escape(part.url or "")}"/>'
    if media_type in IMAGE_TYPES:
        return Image(part.content, media_type)
    text = _decoded(part.content)
    return f'<file name="{name}">\n{"[Not text.]" if text is None else text}\n</file>'


def _decoded(content: bytes) -> str | None:
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        return None
