"""Files on their way to an agent, and back. The agent chose the names of those that come back."""

import mimetypes
import re
from itertools import count
from pathlib import Path, PurePosixPath

import click
import msgspec

from tercet.actors.content import DataPart, FilePart, Part, TextPart, media_type_of
from tercet.actors.errors import InvalidRequest

MAX_INPUT_BYTES = 64 * 1024 * 1024
"""Of stdin, and of each attachment."""

_MAX_STEM, _MAX_SUFFIX = 48, 12
"""In characters. At four bytes each, a name still fits the usual 255."""


def attach(path: Path) -> FilePart:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_INPUT_BYTES + 1)
    except OSError as error:
        raise InvalidRequest(f"Cannot read {path}: {error.strerror}.") from None
    if len(content) > MAX_INPUT_BYTES:
        raise InvalidRequest(f"{path} has over {MAX_INPUT_BYTES} bytes, more than can be sent.")
    name = click.format_filename(path.name)
    return FilePart(content, media_type=media_type_of(FilePart(b"", name=name)), name=name)


def content_of(part: Part) -> bytes | None:
    """None for a link. It is never followed, since the agent would choose what is fetched."""
    if isinstance(part, TextPart):
        return part.text.encode()
    return msgspec.json.encode(part.data) if isinstance(part, DataPart) else part.content


def make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InvalidRequest(f"Cannot make the folder {folder}: {error.strerror}.") from None


def save(folder: Path, name: str, media_type: str, content: bytes) -> Path:
    """Under a plain name that is new in the folder."""
    plain = re.sub(r"[^\w.-]", "_", re.split(r"[/\\]", name)[-1]).lstrip(".-") or "artifact"
    stem, suffix = PurePosixPath(plain).stem[:_MAX_STEM], PurePosixPath(plain).suffix[:_MAX_SUFFIX]
    suffix = suffix or mimetypes.guess_extension(media_type) or ""
    path, numbers = folder / f"{stem}{suffix}", count(2)
    while True:
        try:
            with path.open("xb") as file:
                file.write(content)
            return path
        except FileExistsError:
            path = folder / f"{stem}-{next(numbers)}{suffix}"
        except OSError as error:
            raise InvalidRequest(f"Cannot write {path}: {error.strerror}.") from None
