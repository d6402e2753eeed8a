"""The `[limits]` and `[approvals]` tables of the settings."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from .rules import Rules

Positive = Annotated[int, Meta(ge=1)]


class Limits(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    steps: Positive = 100
    tokens: Positive | None = None
    repeats: Annotated[int, Meta(ge=2)] = 8
    parallel_tools: Positive = 10
    subagents: Positive = 16
    subagent_depth: Annotated[int, Meta(ge=0)] = 2


class ApprovalSettings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    by: Literal["operator", "caller"] = "operator"
    timeout: Annotated[float, Meta(ge=0)] = 300
    allow: tuple[str, ...] = ()
    deny: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        Rules(self.allow, self.deny)  # Raises for a malformed one.
