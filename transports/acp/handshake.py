"""The answer to `initialize`. It claims only what this process and its agent can do."""

from typing import Any

from tercet.actors.content import FilePart, Message
from tercet.actors.errors import UnsupportedContent
from tercet.actors.version import VERSION

from . import wire
from .backend import Backend

SIGN_IN = "key"


def introduce(backend: Backend, client: wire.ClientCapabilities) -> dict[str, Any]:
    features = ["list", "resume", "close", "delete", "title"]
    features += [] if backend.remote else ["additionalDirectories"]
    methods = []
    if backend.sign_in is not None and client.terminal_auth:
        args = backend.sign_in.args
        methods = [{"type": "terminal", "id": SIGN_IN, "name": "Enter an API key", "args": args}]
    sees = not backend.has_tools or any(model.images for model in backend.models.listed())
    return {
        "protocolVersion": wire.VERSION,
        "agentInfo": {"name": "tercet", "title": "Tercet", "version": VERSION},
        "authMethods": methods,
        "agentCapabilities": {
            "loadSession": True,
            "promptCapabilities": {
                "image": sees and _takes(backend, "image/png"),
                "embeddedContext": _takes(backend, "text/plain"),
            },
            "mcpCapabilities": {"http": backend.has_tools and not backend.remote},
            "sessionCapabilities": {feature: {} for feature in features},
        },
    }


def _takes(backend: Backend, media_type: str) -> bool:
    sample = Message("", "user", (FilePart(b"", media_type=media_type),))
    try:
        backend.hub.prepare(backend.owner, sample)
    except UnsupportedContent:
        return False
    return True
