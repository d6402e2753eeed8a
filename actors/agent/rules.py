"""Rules that answer approvals when nobody is there to.

An allow rule matches only what is certain. A deny rule matches generously, and turns what it
cannot rule out into a question. It is still no sandbox: any script can do what it forbids.
"""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Literal, NamedTuple

from .files.commands import Command, Word, guess, is_assignment, parse

Verdict = Literal["allow", "deny", "ask"]

MAX_CHECKED_COMMAND = 20_000

_RULE = re.compile(r"([A-Za-z0-9_*?-]+)(?:\((.*\S.*)\))?")
_ANY_WORDS = Word("*", expands=True)
# These run the words that follow them, after options that we do not know.
_WRAPPER = re.compile(
    r"[!{]|if|then|elif|else|while|until|do|coproc|function|time|builtin|command|exec|env|sudo|doas"
    r"|nohup|nice|ionice|timeout|setsid|stdbuf|busybox|chroot|taskset|strace|caffeinate"
)
# These run text, or input, as commands.
_INTERPRETER = re.compile(
    r"(ba|da|z|k|c|tc|fi|a)?sh|eval|source|trap|alias|hash|su|watch|flock|xargs"
)
_SPLIT_OPTION = re.compile(r"-\w*S|--s")
_NEVER_ASK = frozenset({"read_file", "list_files", "grep", "skill"})
_FIND_ACTIONS = frozenset({"-exec", "-execdir", "-ok", "-okdir"})


class _Rule(NamedTuple):
    tool: str
    pattern: str | None = None
    words: Sequence[Word] = ()
    """The pattern as a command, if it can be read as one."""


class Rules:
    """Each rule is `TOOL`, `TOOL(COMMAND)` or `TOOL(PATH)`, with `*` as a wildcard. Deny wins."""

    def __init__(self, allow: Sequence[str] = (), deny: Sequence[str] = ()) -> None:
        self._allow = [_read(rule) for rule in allow]
        self._deny = [_read(rule) for rule in deny]

    def verdict(self, tool: str, *, command: str | None = None, path: str | None = None) -> Verdict:
        """`path` is relative to the workspace, with forward slashes."""
        allow = [rule for rule in self._allow if fnmatchcase(tool, rule.tool)]
        deny = [rule for rule in self._deny if fnmatchcase(tool, rule.tool)]
        if any(rule.pattern is None for rule in deny):
            return "deny"
        blanket = any(rule.pattern is None for rule in allow)
        verdicts: list[Verdict] = []
        if command is not None:
            verdicts.append(_judge_line(command, _commands(allow), _commands(deny), blanket))
        if path is not None:
            verdicts.append(_judge_path(path, allow, deny, blanket))
        return _strictest(verdicts or ["allow" if blanket else "ask"])


def _read(text: str) -> _Rule:
    match = _RULE.fullmatch(text.strip())
    if match is None:
        raise ValueError(
            f"the rule {text!r} is malformed: write a tool's name, as in `write_file`, "
            "`shell(git diff *)` or `edit_file(docs/**)`"
        )
    tool, pattern = match.groups()
    if pattern is None:
        return _Rule(tool)
    if tool in _NEVER_ASK:
        # Accepting it would promise a protection that is not there.
        raise ValueError(f"the rule {text!r} would have no effect: {tool} takes only a bare name")
    pattern = pattern.strip()
    commands = parse(pattern) or []
    words = commands[0].words if len(commands) == 1 and commands[0].plain else []
    if tool == "shell" and not words:
        raise ValueError(
            f"the rule {text!r} is malformed: name one command, "
            "without operators, redirections or variables"
        )
    if tool.endswith("_file") and (pattern.startswith(("/", "~/")) or ".." in pattern.split("/")):
        raise ValueError(f"the rule {text!r} is malformed: its path starts from the workspace")
    return _Rule(tool, pattern, words)


def _commands(rules: list[_Rule]) -> list[Sequence[Word]]:
    return [rule.words for rule in rules if rule.words]


def _strictest(verdicts: list[Verdict]) -> Verdict:
    return max(verdicts, key=("allow", "ask", "deny").index, default="ask")


def _judge_path(path: str, allow: list[_Rule], deny: list[_Rule], blanket: bool) -> Verdict:
    # Without case for deny rules, since `SECRETS/` may be the same folder as `secrets/`.
    denied = [f"{rule.pattern.casefold().rstrip('/')}/**" for rule in deny if rule.pattern]
    if any(_covers(pattern, path.casefold()) for pattern in denied):
        return "deny"
    if blanket or any(_covers(rule.pattern, path) for rule in allow if rule.pattern):
        return "allow"
    return "ask"


def _covers(pattern: str, path: str) -> bool:
    names = path.split("/")
    if ".." in names or path.startswith("/"):
        return False
    reached = {0}  # How many of the names the pattern so far can account for.
    for step in re.sub("/$", "/**", pattern.removeprefix("./")).split("/"):
        if step == "**" and reached:
            reached = set(range(min(reached), len(names) + 1))
        else:
            reached = {n + 1 for n in reached if n < len(names) and _glob(step, names[n])}
    return len(names) in reached


def _glob(pattern: str, text: str) -> bool:
    """Brackets stand for themselves, as in `app/[id]/page.tsx`."""
    return fnmatchcase(text, pattern.replace("[", "[[]"))


def _judge_line(
    line: str, allow: list[Sequence[Word]], deny: list[Sequence[Word]], blanket: bool
) -> Verdict:
    if blanket and not deny:
        return "allow"
    if len(line) > MAX_CHECKED_COMMAND:
        return "ask"
    commands = parse(line)
    if commands is None:
        return "deny" if _seems_denied(line, deny) else "ask"
    return _strictest([_judge(command, allow, deny, blanket) for command in commands])


def _judge(
    command: Command, allow: list[Sequence[Word]], deny: list[Sequence[Word]], blanket: bool
) -> Verdict:
    words = command.words
    starts = _program_positions(words)
    if any(_begins(rule, words, start) for rule in deny for start in starts):
        return "deny"
    opaque = _runs_text(words, starts)
    if opaque and any(_seems_denied(word.text, deny) for word in words):
        return "deny"
    matching = [rule for rule in allow if command.plain and _allows(rule, words)]
    if any(opaque or _might_run(rule, words, starts) for rule in deny):
        # Only a rule that spells this very command out settles the doubt.
        return "allow" if words in matching else "ask"
    return "allow" if blanket or matching else "ask"


def _allows(rule: Sequence[Word], words: Sequence[Word]) -> bool:
    if rule[-1] == _ANY_WORDS:
        rule, words = rule[:-1], words[: len(rule) - 1]
    return len(rule) == len(words) and all(
        not word.expands and _fits(wanted, word.text)
        for wanted, word in zip(rule, words, strict=True)
    )


def _fits(wanted: Word, text: str) -> bool:
    return _glob(wanted.text, text) if wanted.expands else wanted.text == text


def _program(word: Word) -> str:
    return word.text.rpartition("/")[2].casefold()


def _program_positions(words: Sequence[Word]) -> range:
    """Which of the words may name a program that gets run."""
    first = _program(words[0]) if words else ""
    wraps = (
        _WRAPPER.fullmatch(first)
        or _INTERPRETER.fullmatch(first)
        or (words and is_assignment(words[0]))
        or (first == "find" and any(word.text in _FIND_ACTIONS for word in words))
    )
    return range(len(words) if wraps else min(len(words), 1))


def _runs_text(words: Sequence[Word], starts: range) -> bool:
    programs = [_program(words[start]) for start in starts]
    sources = any(
        program == "." and (_WRAPPER.fullmatch(before) or before == "-p")
        for before, program in zip(["command", *programs], programs, strict=False)
    )
    splits = "env" in programs and any(_SPLIT_OPTION.match(word.text) for word in words)
    return sources or splits or any(map(_INTERPRETER.fullmatch, programs))


def _seems_denied(text: str, deny: list[Sequence[Word]]) -> bool:
    return any(
        _begins(rule, words, start)
        for words in guess(text)
        for start in _program_positions(words)
        for rule in deny
    )


def _is_program(rule: Sequence[Word], word: Word) -> bool:
    return _fits(Word(_program(rule[0]), rule[0].expands), _program(word))


def _arguments(rule: Sequence[Word]) -> Sequence[Word]:
    """A deny rule holds whatever follows it, so a last `*` adds nothing."""
    return rule[1:-1] if rule[-1] == _ANY_WORDS else rule[1:]


def _begins(rule: Sequence[Word], words: Sequence[Word], start: int) -> bool:
    wanted = _arguments(rule)
    given = [word.text for word in words[start + 1 : start + 1 + len(wanted)]]
    return (
        _is_program(rule, words[start])
        and len(given) == len(wanted)
        and all(map(_fits, wanted, given))
    )


def _might_run(rule: Sequence[Word], words: Sequence[Word], starts: range) -> bool:
    """Whether the rule's words are there with others between, or an expansion could supply them."""
    if any(words[start].expands for start in starts):
        return True
    start = next((start for start in starts if _is_program(rule, words[start])), None)
    if start is None:
        return False
    given = words[start + 1 :]
    rest = iter(given)
    return any(word.expands for word in given) or all(
        any(_fits(wanted, word.text) for word in rest) for wanted in _arguments(rule)
    )
