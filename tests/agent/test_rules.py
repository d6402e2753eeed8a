import os
import re
import shlex
import shutil
import subprocess

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tercet.actors.agent.rules import Rules

NARROW = Rules(["shell(git status)", "shell(git diff *)", "shell(cat docs/*)"], [])
BLANKET = Rules(["shell"], ["shell(rm *)", "shell(git push *)"])


@pytest.mark.parametrize(
    "command",
    [
        *("git status", "  git\t'status' \n", "git diff", "git diff 'a; b' *.py HEAD~1"),
        *("git status && git diff | cat docs/a", 'git diff "\\$(x)"', "git \\\nstatus"),
    ],
)
def test_a_line_is_allowed_when_each_part_is(command):
    assert NARROW.verdict("shell", command=command) == "allow"


@pytest.mark.parametrize(
    "command",
    [
        *(f"git diff {joint} rm -rf ." for joint in [";", "\n", "&", "&&", "|", "||", "|&", "\r"]),
        *("git diff $(rm x)", "git diff `rm x`", 'git diff "$(rm x)"', "git diff <(rm x)"),
        *("git diff > x", "git diff 2>>x", "git diff <<x\nx", "git diff $X", 'git diff "$X"'),
        *("PAGER=rm git diff", "PATH=.; git diff", "> x", "./git status", "sudo git status"),
        *("git diff \\'; rm x; \\'", "git diff #'\nrm x\n#'", "git diff $'\\''; rm x #'"),
        *("git status -s", "git difftool", "'git status'", "git\xa0status", "git diff '", ""),
        *("cat docs/a b", "cat docs/{a,b}", "git() { rm x; }; git status"),
    ],
)
def test_an_allowed_command_carries_no_other(command):
    assert NARROW.verdict("shell", command=command) == "ask"


@pytest.mark.parametrize(
    "command",
    [
        *("rm", "ls;rm  -rf x", "/bin/rm x", "r'm' x", "\\rm x", "r\\\nm x", "RM x", "A=1 rm x"),
        *("sudo -u me env A=1 rm x", "timeout 5 git push", "2>x rm y", "git >x push", "(rm x)"),
        *("echo $(rm x)", "echo `rm x`", "sh -c 'ls; rm x'", "ls | xargs rm", "eval rm x"),
        *("if ls; then rm x; fi", "{ rm x; }", "find . -exec rm {} +", "env -S 'rm x'"),
    ],
)
def test_a_denied_command_is_seen_through_its_dress(command):
    assert BLANKET.verdict("shell", command=command) == "deny"


@pytest.mark.parametrize(
    "command",
    [
        *("$X y", "r${X}m y", "/bin/r? x", "{rm,x}", "git $X", "git -C . push", "$'\\x72m' x"),
        *("cat x | sh", ". ./x", "echo push | xargs git", "echo $(date)", "ls " * 10_000),
    ],
    ids=lambda command: command[:24],
)
def test_what_might_be_denied_is_asked(command):
    assert BLANKET.verdict("shell", command=command) == "ask"
    assert Rules(["shell"], []).verdict("shell", command=command) == "allow"


@pytest.mark.parametrize(
    "command",
    [
        *("echo rm", "rmdir x", "git commit -m 'rm x; git push'", "ls $HOME *.py > x 2>&1"),
        *("A=1 make", "[ -f x ] && ls", "git add .", "timeout 5 pytest . -k 'a or b'"),
    ],
)
def test_deny_rules_leave_other_commands_alone(command):
    assert BLANKET.verdict("shell", command=command) == "allow"


def test_only_a_rule_that_spells_it_out_settles_a_doubt():
    rules = Rules(["shell(git *)", "shell(bash ci.sh)", "shell(git push)"], ["shell(git push *)"])
    commands = ["git log", "git -C . push", "bash ci.sh", "git push"]
    verdicts = [rules.verdict("shell", command=command) for command in commands]
    assert verdicts == ["allow", "ask", "allow", "deny"]


def test_without_a_command_or_path_only_bare_names_count():
    rules = Rules(["github_*", "shell(ls)", "edit_file"], ["github_delete_*", "edit_file(a)"])
    tools = ["github_issue", "github_delete_repo", "shell", "edit_file", "other"]
    assert [rules.verdict(tool) for tool in tools] == ["allow", "deny", "ask", "allow", "ask"]


@pytest.mark.parametrize(
    ("path", "verdict"),
    [
        *[(path, "allow") for path in ["docs/a.md", "docs/a/b", "a.md", "app/[id]/(x)/a"]],
        *[(path, "ask") for path in ["docs2/a", "src/docs/a", "src/a.md", "docs/../a", "Docs/a"]],
        *[(path, "deny") for path in ["docs/a.lock", "A.LOCK", "docs/private/a/b"]],
    ],
)
def test_paths_match_from_the_root(path, verdict):
    rules = Rules(
        ["edit_file(docs/**)", "*_file(*.md)", "edit_file(app/[id]/(x)/*)"],
        ["*_file(**/*.lock)", "edit_file(docs/private)"],
    )
    assert rules.verdict("edit_file", path=path) == verdict


@pytest.mark.parametrize(
    "rule",
    [
        *("", "git status", "shell(", "shell()", "shell(a; b)", "shell(a > b)", "shell('a)"),
        *("edit_file(/etc/*)", "write_file(../a)", "read_file(private/**)", "grep(private/**)"),
    ],
)
def test_a_malformed_rule_is_named(rule):
    with pytest.raises(ValueError, match=re.escape(repr(rule))):
        Rules([], [rule])


@given(st.text())
def test_any_text_gets_a_verdict_and_deny_wins(text):
    assert BLANKET.verdict("shell", command=text) in ("allow", "deny", "ask")
    assert Rules(["*"], ["shell"]).verdict("shell", command=text) == "deny"


@given(st.lists(st.text(st.characters(min_codepoint=32, exclude_characters="\x7f"))))
def test_quoted_arguments_are_only_arguments(arguments):
    assert NARROW.verdict("shell", command=shlex.join(["git", "diff", *arguments])) == "allow"


PIECES = [*" \n;&|'\"\\#$`(){}<>=*!", " ", "; ", "good ", "bad ", "b", "ad", "$(", "X=1 ", "$X"]


@pytest.mark.skipif(not shutil.which("bash"), reason="compares with bash")
@settings(max_examples=600, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(pieces=st.lists(st.sampled_from(PIECES), max_size=10))
def test_bash_agrees_about_what_an_allowed_line_runs(tmp_path, pieces):
    line = "good " + "".join(pieces)

    def run():
        """With no programs on the path, so that all that can run is these and the built-ins."""
        script = f"good() {{ :; }}; bad() {{ echo RAN >&2; }}; PATH=/dev/null\n{line}"
        done = subprocess.run(
            ["bash", "-c", script], cwd=tmp_path, input="", capture_output=True, text=True
        )
        written = [os.remove(path) for path in tmp_path.iterdir()]
        return done.stderr, written

    if Rules(["shell(good *)"], []).verdict("shell", command=line) == "allow":
        errors, written = run()
        assert not re.search("RAN|No such file|not found", errors)
        assert written == []
    elif Rules(["shell"], ["shell(bad *)"]).verdict("shell", command=line) == "allow":
        assert "RAN" not in run()[0]
