"""What a server sends back, as text."""

from contextlib import suppress

import msgspec
from mcp import types


def result_text(result: types.CallToolResult) -> str:
    pieces = [_block_text(block) for block in result.content]
    structured = result.structured_content
    if structured is not None and not _is_repeated(structured, pieces):
        pieces.append(msgspec.json.encode(structured).decode())
    return "\n".join(pieces)


def progress_line(progress: float, total: float | None, message: str | None) -> str:
    amount = f"{progress:.12g}/{total:.12g}" if total else f"{progress:.12g}"
    return f"[{amount}] {message}\n" if message else f"[{amount}]\n"


def _block_text(block: types.ContentBlock) -> str:
    match block:
        case types.TextContent():
            return block.text
        case types.ImageContent() | types.AudioContent():
            return _not_shown(block.type, block.mime_type, block.data)
        case types.ResourceLink():
            about = f": {block.description}" if block.description else ""
            return f"[link to {block.name} at {block.uri}{about}]"
    resource = block.resource
    if isinstance(resource, types.TextResourceContents):
        return f"[resource {resource.uri}]\n{resource.text}"
    return _not_shown(f"resource {resource.uri}", resource.mime_type, resource.blob)


def _not_shown(what: str, media_type: str | None, base64: str) -> str:
    size = len(base64.rstrip("=")) * 3 // 4
    return f"[{what}, {media_type or 'binary'}, {size} bytes: not shown]"


def _is_repeated(structured: object, pieces: list[str]) -> bool:
    """Most servers send structured content as text too, and the model need not pay twice."""
    values = [_parsed(piece) for piece in pieces]
    copies: list[object] = [*pieces, *values, pieces, values]
    # The Python SDK wraps a value that is not an object, and sends a list as one block an item.
    return any(structured in (copy, {"result": copy}) for copy in copies)


def _parsed(text: str) -> object:
    with suppress(ValueError, RecursionError):
        return msgspec.json.decode(text)
    return text
