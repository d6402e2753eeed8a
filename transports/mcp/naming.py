"""Tool names that every provider accepts.

A name depends on nothing but its own server and tool, so that stored history and approval rules
mean the same whichever other servers are up.
"""

import hashlib
import re

_MAX_NAME = 64
_MAX_SERVER = 32
_DIGEST = 8


def tool_name(server: str, tool: str) -> str:
    # With no `__` in a server's part and no `_` at its end, no server can spell another's prefix.
    label = "_".join(re.findall(r"[A-Za-z0-9-]+", server))
    prefix = f"mcp__{_fit(server, label, _MAX_SERVER)}__"
    return prefix + _fit(tool, re.sub(r"[^A-Za-z0-9_-]", "_", tool), _MAX_NAME - len(prefix))


def _fit(original: str, valid: str, room: int) -> str:
    """`original` if it will do. What had to change gets a digest, which keeps it distinct."""
    if valid == original and len(original) <= room:
        return original
    digest = hashlib.sha256(original.encode()).hexdigest()[:_DIGEST]
    return f"{valid[: room - _DIGEST - 1]}-{digest}"
