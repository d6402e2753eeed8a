"""The `[card]`, `[a2a]` and `[peers]` tables of the settings."""

from typing import Annotated, Literal

from msgspec import Meta, Struct


class Skill(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    id: str
    name: str
    description: str
    tags: tuple[str, ...] = ()
    examples: tuple[str, ...] = ()


class CardSettings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    name: str = "Tercet"
    description: str = "An agent served by Tercet."
    version: str = "1.0.0"
    skills: tuple[Skill, ...] = (
        Skill(id="chat", name="Chat", description="Answers messages.", tags=("chat",)),
    )
    extended_skills: tuple[Skill, ...] = ()


class A2aSettings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    versions: tuple[Literal["0.2", "0.3", "1.0"], ...] = ("0.2", "0.3", "1.0")
    push: bool = True
    send_timeout: Annotated[float, Meta(gt=0)] = 300
    max_hops: Annotated[int, Meta(ge=1)] = 4

    def __post_init__(self) -> None:
        if not self.versions:
            raise ValueError("`versions` must name at least one")


class PeerSettings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    url: str
    token: str | None = None
    description: str = ""

    def __repr__(self) -> str:
        return f"PeerSettings(description={self.description!r}, ...)"  # The rest may be secret.
