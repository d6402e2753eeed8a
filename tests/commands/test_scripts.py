"""`tercet card`, `send` and `task`, as a shell script uses them."""

import json
import os
import re
import signal
import socket
import subprocess
import sys

import pytest

from support.process import eventually
from tercet.actors.errors import InvalidRequest
from tercet.runtime.a2a_target import find_agent


@pytest.mark.parametrize(
    ("text", "reply"),
    [
        ("chunks 3", "0 1 2 "),
        ("retry", "Kept. Right"),
        ("work", "Looking.Found it."),
        ("only-artifact", "one two"),
        ("only-status", "last word"),
    ],
)
def test_a_pipe_gets_exactly_the_reply(tercet, text, reply):
    assert tercet("send", text) == (0, reply, "")


def test_stdin_and_files_are_sent(tercet, tmp_path):
    assert tercet("send", stdin="é\x1b\r\n".encode())[1] == "é\x1b\r\n"
    assert tercet("send", "Look", "here:", "-", stdin=b"piped")[1] == "Look here:\n\npiped"
    (tmp_path / "a.png").write_bytes(b"\xff")
    assert tercet("send", "parts", "--file", tmp_path / "a.png")[1] == r"a.png image/png b'\xff';"


def test_a_question_says_how_to_answer_and_the_answer_repeats_nothing(tercet, server):
    code, out, err = tercet("send", "say-and-ask Which?")
    assert (code, out) == (3, "one two ")
    hint = rf"The agent asks: Which\?\nTo answer: tercet send {server.url} --task (\S+) TEXT\n"
    task_id = re.fullmatch(hint, err)[1]
    assert tercet("send", "--task", task_id, "three") == (0, "three", "")
    assert tercet("task get", task_id) == (0, "one two three", "")
    assert tercet("task cancel", task_id)[0] == 5


def test_json_names_the_context_in_which_to_go_on(tercet):
    first = json.loads(tercet("send", "count", "--json")[1])
    assert (first["state"], first["text"]) == ("completed", "1")
    context = "--context", first["contextId"]
    assert tercet("send", "count", *context)[1] == "2"
    rows = [row.split("\t") for row in tercet("task list", *context)[1].splitlines()]
    assert rows[1:] == [[first["id"], "completed", first["updatedAt"], first["contextId"]]]
    assert (
        json.loads(tercet("task list", *context, "--limit", "1", "--json")[1])["id"] == rows[0][0]
    )


def test_exit_codes_tell_outcomes_apart(tercet):
    assert tercet("send", "reject No.") == (1, "", "The agent rejected the task: No.\n")
    assert tercet("task get", "nothing")[:2] == (1, "")
    assert tercet("send")[0] == 2
    assert tercet("send", b"\xff")[0] == 2
    assert tercet("send", "hi", "--file", "missing")[0] == 2
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        assert tercet("card", url=f"127.0.0.1:{held.getsockname()[1]}")[0] == 4
    code, _, err = tercet("send", "hi", "--token-env", "MINE", env={"MINE": "wrong"})
    assert code == 5 and "wrong" not in err


def test_a_running_task_is_read_watched_and_canceled(tercet, start):
    sender = start("send", "hang", "--context", "running")
    listed = eventually(
        lambda: tercet("task list", "--context", "running", "--state", "working")[1]
    )
    task_id = listed.split("\t")[0]
    watcher = start("task watch", task_id)
    assert tercet("task get", task_id)[:2] == (7, "hanging")
    assert tercet("task cancel", task_id)[:2] == (0, "")
    for process in sender, watcher:
        assert (process.communicate(timeout=30)[0], process.returncode) == (b"hanging", 6)


def test_files_are_saved_only_on_request_under_safe_new_names(tercet, tmp_path):
    code, out, err = tercet("send", "files")
    assert (code, out, list(tmp_path.iterdir())) == (0, "see attached", [])
    assert "Attached: facts (application/json, 7 bytes)\n" in err

    folder = tmp_path / "out"
    folder.mkdir()
    (folder / "taken.txt").write_text("mine")
    (folder / "link.txt").symlink_to(tmp_path / "outside")
    saved = json.loads(tercet("send", "files", "--save", "out", "--json")[1])["saved"]
    names = ["up.txt", "abs", "bashrc", "taken-2.txt", "link-2.txt", "é" * 48]
    assert {path: (tmp_path / path).read_text() for path in saved} == {
        **{f"out/{name}": "theirs" for name in names},
        "out/facts.json": '{"n":1}',
        "out/notes.txt": "some text",
    }
    assert (folder / "taken.txt").read_text() == "mine"
    assert list(tmp_path.iterdir()) == [folder]


def test_a_card_is_described_or_given_whole(tercet, server):
    code, out, _ = tercet("card", url=server.url.removeprefix("http://"))
    assert code == 0 and out.startswith(r"Per\u001b[2Jformer")
    assert f"{server.url}/ (JSONRPC 1.0)" in out and "needs credentials" in out
    assert json.loads(tercet("card", "--json")[1])["name"] == "Per\x1b[2Jformer"


def test_a_closed_stdin_counts_as_empty(tercet):
    assert tercet("send", "hi", preexec_fn=lambda: os.close(0)) == (0, "hi", "")
    assert tercet("send", preexec_fn=lambda: os.close(0))[0] == 2


def test_a_closed_pipe_is_quiet(start):
    process = start("send", "hi")
    process.stdout.close()
    assert (process.stderr.read(), process.wait(30)) == (b"", 128 + signal.SIGPIPE)


@pytest.mark.parametrize(
    ("typed", "url", "token"),
    [
        ("localhost:7310", "http://localhost:7310", "local"),
        ("[::1]:7310/a", "http://[::1]:7310/a", "local"),
        ("https://127.0.0.1", "https://127.0.0.1", "local"),
        ("agent.example/a", "https://agent.example/a", None),
        ("http://localhost.example", "http://localhost.example", None),
        ("http://agent.example#@localhost", "http://agent.example#@localhost", None),
    ],
)
def test_the_local_token_goes_unasked_only_to_loopback(monkeypatch, typed, url, token):
    monkeypatch.setenv("TERCET_TOKEN", "local")
    target = find_agent(typed, None, None)
    assert (target.url, target.token) == (url, token)
    assert find_agent(typed, None, "TERCET_TOKEN").token == "local"
    assert "given" not in find_agent(typed, "given", None).arguments


@pytest.mark.parametrize(
    "url", ["", "hello there", "ftp://a", "a:port", "http://u:secret@a", "[::"]
)
def test_a_bad_url_is_refused_and_not_repeated(url):
    with pytest.raises(InvalidRequest, match=r"^URL must") as refusal:
        find_agent(url, None, None)
    assert "secret" not in str(refusal.value)


def test_the_commands_load_no_server():
    code = "import sys, tercet.runtime.a2a_shell; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"tercet.runtime.settings", "structlog", "hypercorn", "sqlite3"} & set(loaded)
