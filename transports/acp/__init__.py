"""The Agent Client Protocol, version 1: an agent for editors."""

from .backend import AcpSettings, Backend, SignIn
from .server import serve_acp

__all__ = ["AcpSettings", "Backend", "SignIn", "serve_acp"]
