"""The blackboard over HTTP, server-sent events and WebSocket, and a client of it."""

from .client import connect_board
from .wire import Rejected

__all__ = ["Rejected", "connect_board"]
