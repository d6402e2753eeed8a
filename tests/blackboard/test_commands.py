"""`tercet board`, as a shell script uses it."""

import json
import os
import pty
import signal

import pytest
import trio

from tercet.runtime import SettingsError
from tercet.runtime.board_target import find_server
from tercet.transports.blackboard import connect_board


@pytest.fixture
def board(start, request):
    """Runs a command on a workspace of this test's own, and gives its code, stdout and stderr."""

    def board(verb, *arguments, stdin=b"", **options):
        process = start("board", verb, "--workspace", request.node.name, *arguments, **options)
        out, err = process.communicate(stdin, timeout=30)
        assert b"Traceback" not in err
        return process.returncode, (out or b"").decode(), err.decode()

    return board


def test_strings_stay_strings_and_json_is_asked_for(board):
    assert board("publish", "t", "text", "[1, 2]")[0] == 0
    assert board("publish", "t", "data", "--payload-json", "-", stdin=b"[1, 2]")[0] == 0
    assert board("publish", "t", "file", "-", "--ttl", "60", stdin="é\n\tb\n".encode())[0] == 0
    assert board("read", "t", "file") == (0, "é\n\tb\n", "")
    rows = "text\t[1, 2]\ndata\t[1,2]\nfile\té\\n\\tb\\n\n"
    assert board("await", "t", "text", "data", "file") == (0, rows, "")
    assert board("await", "t", "nothing", "data", "--any")[1] == "data\t[1,2]\n"
    assert json.loads(board("read", "t", "text", "--json")[1])["payload"] == "[1, 2]"


def test_exit_codes_tell_outcomes_apart(board, dead_url):
    version = int(board("publish", "t", "k", "mine", "--if-version", "0", "--author", "ann")[1])
    conflict = board("publish", "t", "k", "no, mine", "--if-version", "0")
    assert conflict == (3, "", f"Conflict: 'k' has version {version}, by ann.\n")
    assert board("delete", "t", "k")[0] == 0
    assert board("delete", "t", "--all")[0] == 1
    assert board("read", "t", "k")[:2] == (1, "")
    assert board("await", "t", "k", "--timeout", "0.01")[:2] == (1, "")
    assert board("publish", "t", "k")[0] == 2
    assert board("publish", "t", "k", "--payload-json", "{")[0] == 2
    assert board("publish", "t", "k", "-", stdin=b"\xff")[0] == 2
    assert board("await", "t", "k", "--url", dead_url)[0] == 4
    assert board("read", env={"TERCET_TOKEN": "wrong"})[0] == 5
    assert board("publish", "t", "k", "-", stdin=b"x" * 250_000)[0] == 5


def test_listings_run_past_a_page(board, server, request):
    keys = [f"key {number:03}" for number in range(205)]

    async def fill():
        async with connect_board(server.url, token="sesame", workspace=request.node.name) as remote:
            for key in keys:
                await remote.publish("all", key, 1)
                await remote.publish(key, "k", 1)

    trio.run(fill)
    assert board("read", "all")[1].splitlines() == keys
    assert board("read")[1].splitlines() == ["all", *keys]


def test_broadcasts_are_read_awaited_and_watched(board):
    version = int(board("publish", "general", "k", "v")[1])
    cursor = int(board("broadcast", "hello", "--author", "ann")[1])
    assert board("read", "general", "--after-cursor", "0")[1] == f"{cursor}\tann\thello\n"
    assert board("await", "general", "--after-cursor", "0")[1] == f"{cursor}\tann\thello\n"
    watched = board("watch", "general", "--after-version", str(version), "--count", "1")
    assert watched == (0, f"{version + 1}\tbroadcast\tann\thello\n", "")


def test_what_others_wrote_cannot_drive_a_terminal(board):
    board("publish", "t", "k", "a\x1b[2J\x9b\r\nb")
    ours, theirs = pty.openpty()
    with open(ours, "rb", 0) as screen, open(theirs, "wb") as terminal:
        board("read", "t", "k", stdout=terminal)
        assert screen.read(100).startswith(rb"a\u001b[2J\u009b\r")


def test_ctrl_c_and_a_closed_pipe_are_quiet(board, start):
    version = int(board("publish", "t", "k", "1", "--workspace", "quiet")[1])
    watch = ("board", "watch", "t", "--after-version", str(version - 1), "--workspace", "quiet")
    interrupted, cut_off = start(*watch), start(*watch)
    cut_off.stdout.close()
    assert interrupted.stdout.readline() == b"%d\tpublished\tk\t1\n" % version
    interrupted.send_signal(signal.SIGINT)
    assert (interrupted.wait(30), interrupted.stderr.read()) == (-signal.SIGINT, b"")
    assert (cut_off.wait(30), cut_off.stderr.read()) == (141, b"")


def test_the_settings_name_the_server_and_its_token(board, server, tmp_path):
    port = server.url.rpartition(":")[2]
    (tmp_path / "tercet.toml").write_text(f'[server]\nport = {port}\ntoken = "sesame"\n')
    assert board("read", env={"TERCET_URL": None, "TERCET_TOKEN": None}) == (0, "", "")


def test_a_token_from_the_settings_goes_only_to_their_server(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "environ", {"HOME": str(tmp_path)})
    own = tmp_path / "own.toml"
    own.write_text('[server]\nhost = "0.0.0.0"\ntoken = "t"\npublic_url = "https://a.example"')
    assert find_server(None, own) == ("http://127.0.0.1:7310", "t")
    assert find_server("https://a.example/", own)[1] == "t"
    assert find_server("https://b.example", own)[1] is None
    assert find_server("http://127.0.0.1:7311", own)[1] is None

    nearby = '[server]\nhost = "b.example"\ntoken = "t"\npublic_url = "https://b.example"'
    (tmp_path / "tercet.toml").write_text(nearby)
    with pytest.raises(SettingsError, match="--config"):
        find_server(None, None)
    assert find_server("https://b.example", None)[1] is None
    (tmp_path / ".env").write_text("TERCET_TOKEN=chosen")
    assert find_server("https://c.example", None)[1] == "chosen"
