"""Content blocks as message parts, and back."""

from collections.abc import Sequence

import msgspec

from tercet.actors.content import DataPart, FilePart, Message, Part, TextPart, media_type_of, new_id

from ..jsonrpc import INVALID_PARAMS, RpcError
from . import wire

_EMBEDDED = {"embedded": True}


def read_prompt(blocks: Sequence[wire.Block]) -> Message:
    parts: list[Part] = []
    for block in blocks:
        part = _as_part(block)
        if isinstance(part, TextPart) and parts and isinstance(last := parts[-1], TextPart):
            parts[-1] = TextPart(last.text + part.text)  # An editor cuts one text at each mention.
        else:
            parts.append(part)
    if not any(not isinstance(part, TextPart) or part.text.strip() for part in parts):
        raise RpcError(INVALID_PARAMS, "Invalid params: the prompt is empty.")
    return Message(new_id(), "user", tuple(parts))


def _as_part(block: wire.Block) -> Part:
    match block:
        case wire.Text(text):
            return TextPart(text)
        case wire.Image(data, mime_type):
            return FilePart(data, media_type=mime_type)
        case wire.ResourceLink(uri, name):  # For the agent to read with its tools, if it will.
            name, uri = (msgspec.json.encode(text).decode() for text in (name, uri))
            return TextPart(f"\n[resource_link name={name} uri={uri}]\n")
    resource = block.resource
    if resource.text is not None:  # Text, whatever type the editor gives a source file.
        return FilePart(resource.text.encode(), None, "text/plain", resource.uri, _EMBEDDED)
    if resource.blob is None:
        raise RpcError(INVALID_PARAMS, "Invalid params: a resource needs `text` or `blob`.")
    return FilePart(resource.blob, media_type=resource.mime_type, name=resource.uri)


def as_block(part: Part) -> wire.Block:
    if isinstance(part, TextPart):
        return wire.Text(part.text)
    if isinstance(part, DataPart):
        json = msgspec.json.format(msgspec.json.encode(part.data)).decode()
        return wire.Text(f"\n```json\n{json}\n```\n")
    name, media_type = part.name or "file", media_type_of(part)
    if part.content is None:
        return wire.ResourceLink(part.url or "", name, part.media_type)
    if part.metadata == _EMBEDDED:
        return wire.Resource(wire.ResourceContents(name, part.content.decode(errors="replace")))
    if media_type.startswith("image/"):
        return wire.Image(part.content, media_type)
    return wire.Resource(wire.ResourceContents(name, None, part.content, media_type))
