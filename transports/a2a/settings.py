"""The `[card]` and `[a2a]` tables of the settings."""

from typing import Literal

from msgspec import Struct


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

    def __post_init__(self) -> None:
        if not self.versions:
            raise ValueError("`versions` must name at least one")
