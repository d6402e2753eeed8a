"""The `[card]` table of the settings."""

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
