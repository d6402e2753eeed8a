"""The blackboard: topics on which parallel agents publish, wait and broadcast."""

from .board import Board, Watch
from .results import (
    Awaited,
    Broadcast,
    Broadcasted,
    Entry,
    KeyInfo,
    Listing,
    Published,
    TopicInfo,
    Topics,
    Update,
)
from .rules import BoardFull

__all__ = [
    "Awaited",
    "Board",
    "BoardFull",
    "Broadcast",
    "Broadcasted",
    "Entry",
    "KeyInfo",
    "Listing",
    "Published",
    "TopicInfo",
    "Topics",
    "Update",
    "Watch",
]
