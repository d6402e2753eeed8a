"""`tercet send` and `task`, as a person at a terminal uses them."""

import re
import signal
import subprocess

CTRL_C, CTRL_D = "\x03", "\x04"


def state_in(tercet, context):
    return tercet("task list", "--context", context)[1].split("\t")[1]


def test_progress_is_dim_and_never_shares_a_line_with_the_reply(terminal):
    screen = terminal("send", "work 0.6", "--context", "progress")
    assert screen.finish() == 0
    lines = ["Let me think.", "Looking.", "• Search for cats", "✗ [helper] Run make", "Found it."]
    assert screen.text.splitlines() == lines
    assert b"\x1b[2mLet me " in screen.raw


def test_a_retry_is_marked(terminal):
    screen = terminal("send", "retry", "--quiet")
    assert screen.finish() == 0
    assert screen.text == "Kept. Wrong\n(The agent took that back.)\nKept. Right\n"


def test_what_the_agent_wrote_cannot_drive_the_terminal(terminal):
    screen = terminal("send", "nasty")
    assert screen.finish() == 1
    assert not re.search("[\x1b\x07\x9b\r\u202e]", screen.text)
    assert screen.text.count(r"a\u001b]0;title\u0007\u001b[2J\u009b31m\rb\u202e[bold]c") == 6


def test_a_question_is_asked_on_the_terminal_and_kept_out_of_a_pipe(terminal):
    screen = terminal("send", "say-and-ask Which?", stdout=subprocess.PIPE)
    screen.expect("The agent asks: Which?")
    screen.answer("three\n")
    assert screen.finish() == 0
    assert screen.process.stdout.read() == b"one two three"


def test_at_a_question_ctrl_d_leaves_the_task_and_ctrl_c_cancels_it(terminal, tercet):
    screen = terminal("send", "ask Which?", "--context", "question")
    screen.answer(CTRL_D)
    assert screen.finish() == 3
    assert screen.text.count("Which?") == 1
    screen = terminal("send", "--task", re.search(r"--task (\S+)", screen.text)[1])
    screen.expect("Which?")
    screen.answer(CTRL_C)
    screen.expect("The task was canceled")
    assert state_in(tercet, "question") == "canceled"


def test_a_chat_keeps_one_context_and_outlives_a_canceled_reply(terminal):
    screen = terminal("send")
    screen.answer("count\n")
    screen.answer("hang\n")
    screen.expect("hanging")
    screen.type(CTRL_C)
    screen.expect("The task was canceled")
    screen.answer("count\n")
    screen.answer(CTRL_D)
    assert screen.finish() == 0
    assert re.findall(r"> count\n(\d)\n", screen.text) == ["1", "2"]
    assert "--context" in screen.text


def test_ctrl_c_cancels_a_send_but_not_a_watched_task(terminal, tercet):
    sender = terminal("send", "hang", "--context", "interrupted")
    sender.expect("hanging")
    listing = terminal("task list", "--context", "interrupted")
    assert listing.finish() == 0
    task_id = re.fullmatch(r"TASK.*\n(\S+) +working +\d+ s ago +interrupted\n", listing.text)[1]
    watcher = terminal("task watch", task_id)
    watcher.expect("hanging")
    watcher.type(CTRL_C)
    assert watcher.finish() == -signal.SIGINT
    assert state_in(tercet, "interrupted") == "working"

    sender.type(CTRL_C)
    assert sender.finish() == -signal.SIGINT
    assert "The task was canceled" in sender.text
    assert state_in(tercet, "interrupted") == "canceled"


def test_a_second_ctrl_c_leaves_at_once(terminal, tmp_path):
    screen = terminal("send", f"stubborn {tmp_path / 'release'}")
    try:
        screen.expect("stubborn")
        screen.type(CTRL_C)
        screen.expect("canceling")  # The spinner.
        screen.type(CTRL_C)
        assert screen.finish() == -signal.SIGINT
        assert "was canceled" not in screen.text
    finally:
        (tmp_path / "release").touch()
