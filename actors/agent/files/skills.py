"""Skills: instructions that the model knows by name, and reads when it needs them."""

import os
import re
from functools import lru_cache
from typing import NamedTuple

import trio

from ..tool import ToolContext, ToolError, tool
from .instructions import read_prose
from .text import MAX_RESULT, explained, printable, shortened
from .workspace import Workspace

FOLDERS = (".agents/skills", ".claude/skills", ".dsh/skills")
MAX_DESCRIPTION = 500
MAX_FRONT_MATTER = 8000

_FRONT_MATTER = re.compile(r"---[ \t]*\n(.*?)^---[ \t]*$", re.DOTALL | re.MULTILINE)
_NAME = re.compile(r"[\w.-]{1,64}")


class Skill(NamedTuple):
    path: str
    description: str
    body: str


@tool(read_only=True, kind="read")
async def skill(context: ToolContext, name: str) -> str:
    """Load one of the workspace's skills: instructions for a kind of task. Then follow them."""
    await context.describe(f"Load the skill {name}")
    skills, broken = await trio.to_thread.run_sync(find_skills, context.workspace)
    if name not in skills:
        known = _listing(skills, broken) or "This workspace has no skills."
        raise ToolError(f"There is no skill of that name. {known}")
    path, _, body = skills[name]
    return f"From {path}. Paths in it start from its folder.\n\n" + shortened(
        body, MAX_RESULT, "Read the rest with read_file."
    )


def skills_briefing(workspace: Workspace) -> str:
    return _listing(*find_skills(workspace))


def find_skills(workspace: Workspace) -> tuple[dict[str, Skill], list[str]]:
    """The skills by name, and what is wrong with each that cannot be used."""
    skills: dict[str, Skill] = {}
    broken: list[str] = []
    for folder in FOLDERS:
        try:
            candidates = _candidates(workspace, folder)
        except ToolError as error:
            broken.append(f"{folder}: {error}")
            continue
        for default_name, path in candidates:
            try:
                name, found = _read(workspace, path, default_name)
            except ToolError as error:
                broken.append(f"{path}: {error}")
                continue
            first = skills.setdefault(name, found)
            if first.body != found.body:
                broken.append(f"{path}: Its name is taken by {first.path}.")
    return skills, broken


def _candidates(workspace: Workspace, folder: str) -> list[tuple[str, str]]:
    if not os.path.isdir(workspace.root / folder):
        return []
    real = workspace.resolve(folder)
    with explained(folder):
        names = sorted(name for name in os.listdir(real) if not name.startswith("."))
    return [
        (name.removesuffix(".md"), f"{folder}/{name}" + ("/SKILL.md" if is_folder else ""))
        for name in names
        if (is_folder := os.path.isdir(real / name))
        or (name.endswith(".md") and name != "README.md")
    ]


def _read(workspace: Workspace, path: str, default_name: str) -> tuple[str, Skill]:
    text = read_prose(workspace, path)
    front = _FRONT_MATTER.match(text, endpos=MAX_FRONT_MATTER)
    if front is None:
        raise ToolError(
            "It must start with YAML between two `---` lines, "
            f"of up to {MAX_FRONT_MATTER:,} characters."
        )
    fields = _fields(front[1])
    name, description = fields.get("name", default_name), fields.get("description")
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise ToolError("Its `name` must be up to 64 letters, digits, `.`, `_` and `-`.")
    if not isinstance(description, str) or not description.strip():
        raise ToolError("Its front matter needs a `description`, as text.")
    summary = " ".join(description.split())[:MAX_DESCRIPTION]
    return name, Skill(path, summary, text[front.end() :].strip())


@lru_cache(maxsize=512)  # Every turn lists the skills, and YAML is slow to parse.
def _fields(front_matter: str) -> dict[str, object]:
    import yaml

    try:
        # This loader builds only text, lists and mappings, so `name: no` stays a name.
        fields = yaml.load(f"\n{front_matter}", yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        cause = " ".join(str(error).replace('in "<unicode string>",', "at").split())
        raise ToolError(f"Its front matter is not valid YAML: {cause}") from None
    return fields if isinstance(fields, dict) else {}


def _listing(skills: dict[str, Skill], broken: list[str]) -> str:
    lines = []
    if skills:
        lines.append("When one of these skills fits the task, load it with the `skill` tool:")
        lines += [f"- {name}: {found.description}" for name, found in skills.items()]
    if broken:
        lines.append("These skills are broken. Tell the user if one is wanted:")
        lines += [f"- {problem}" for problem in broken]
    return shortened(printable("\n".join(lines)), MAX_RESULT, f"See {FOLDERS[0]} for more.")
