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


class Unreadable(ValueError):
    """A part that the model cannot be shown."""


def readable_types(model: ModelInfo | None) -> tuple[str, ...]:
    return TEXT_TYPES + IMAGE_TYPES if model is not None and model.images else TEXT_TYPES


def to_chat(message: Message, model: ModelInfo, *, strict: bool) -> ChatMessage:
    """Unless `strict`, an unreadable part becomes a note: history may stem from another model."""
    texts: list[str] = []
    images: list[Image] = []
    for part in message.parts:
        try:
            shown = _show(part, model)
        except Unreadable as error:
            if strict:
                raise
            shown = f"[{error}]"
        if isinstance(shown, Image):
            images.append(shown)
        else:
            texts.append(shown)
    text = "\n".join(texts)
    return UserMessage(text, tuple(images)) if message.role == "user" else AssistantMessage(text)


def _show(part: Part, model: ModelInfo) -> str | Image:
    if isinstance(part, DataPart):
        return msgspec.json.encode(part.data).decode()
    if not isinstance(part, FilePart):
        return part.text
    name, media_type = part.name or "unnamed", media_type_of(part)
    if part.content is None:
        return f"<link name={_quoted(name)} uri={_quoted(part.url or '')}/>"
    if media_type in IMAGE_TYPES:
        if not model.images:
            raise Unreadable(f"The file {name!r} is an image, which {model.name} cannot see.")
        return Image(part.content, media_type)
    try:
        return f"<file name={_quoted(name)}>\n{part.content.decode('utf-8-sig')}\n</file>"
    except UnicodeDecodeError:
        raise Unreadable(f"The file {name!r} is not UTF-8 text.") from None


def _quoted(attribute: str) -> str:
    return f'"{escape(attribute)}"'
