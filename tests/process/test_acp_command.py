"""`tercet acp` as a process, spoken to in raw lines."""

import fcntl
import json
import os
import pty
import queue
import signal
import socket
import stat
import subprocess
import sys
import termios
import threading
from contextlib import suppress
from itertools import count
from pathlib import Path

import pytest

from support.model_server import Call, ModelServer, Reply, results_in
from support.process import TERCET, clean_environment, eventually

HELLO = {"protocolVersion": 1, "clientCapabilities": {"auth": {"terminal": True}}}
INITIALIZE = json.dumps({"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": HELLO})
OPERATOR = {"TERCET_OPERATOR_TOKEN": "operator-token"}

AGENTS = """
import ctypes, os, subprocess, sys, time
import trio

def make_noise():
    print("python")
    print("original", file=sys.__stdout__, flush=True)
    ctypes.CDLL(None).puts(b"from C")
    return sys.stdin.read() + subprocess.check_output("cat", text=True) + str(os.system("echo sh"))

make_noise()

async def noisy(turn):
    await turn.say(make_noise())

def hang():
    child = subprocess.Popen(["sleep", "60"], start_new_session=True)
    with open("pid", "w") as file:
        print(child.pid, file=file)
    time.sleep(60)

async def stuck_in_a_thread(turn):
    await trio.to_thread.run_sync(hang)

async def blocking_the_loop(turn):
    hang()
"""


class Agent:
    def __init__(self, command, folder, env):
        self.folder = folder
        self.updates = []
        self._ids = count(1)
        self._lines = queue.Queue()
        self._log = folder.parent / f"agent-{id(self)}.log"
        with self._log.open("wb") as log:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
            self.process = subprocess.Popen(command, cwd=folder, env=env, **pipes)
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self):
        with self.process.stdout as lines:
            for line in lines:
                self._lines.put(line)
        self._lines.put(None)

    @property
    def stderr(self):
        return self._log.read_text()

    def write(self, line):
        self.process.stdin.write(line + b"\n")
        self.process.stdin.flush()

    def send(self, method, **params):
        request = {"jsonrpc": "2.0", "id": next(self._ids), "method": method, "params": params}
        self.write(json.dumps(request).encode())
        return request["id"]

    def answer(self, id):
        while line := self._lines.get(timeout=30):
            frame = json.loads(line)
            if "method" not in frame and frame["id"] == id:
                return frame.get("result", frame.get("error"))
            if frame.get("method") == "session/update":
                self.updates.append(frame["params"]["update"])
        pytest.fail(f"it ended without an answer: {self.stderr}")

    def call(self, method, **params):
        return self.answer(self.send(method, **params))

    def open(self):
        self.hello = self.call("initialize", **HELLO)
        self.session = self.call("session/new", cwd=str(self.folder), mcpServers=[])["sessionId"]
        return self

    def start_prompt(self, text="Hi"):
        self.updates.clear()
        prompt = [{"type": "text", "text": text}]
        return self.send("session/prompt", sessionId=self.session, prompt=prompt)

    def reply_to(self, text="Hi"):
        assert self.answer(self.start_prompt(text)) == {"stopReason": "end_turn"}
        chunks = [u for u in self.updates if u["sessionUpdate"] == "agent_message_chunk"]
        return "".join(chunk["content"]["text"] for chunk in chunks)


@pytest.fixture
def repo(tmp_path):
    (tmp_path / "repo").mkdir()
    return tmp_path / "repo"


@pytest.fixture
def model():
    with ModelServer() as server:
        yield server


@pytest.fixture
def acp(tmp_path, repo):
    agents = []

    def start(*arguments, model=None, **env):
        if model is not None:
            env |= {"DEEPSEEK_BASE_URL": model.base_url, "DEEPSEEK_API_KEY": model.api_key}
        agents.append(Agent([TERCET, "acp", *arguments], repo, clean_environment(tmp_path, **env)))
        return agents[-1]

    yield start
    for agent in agents:
        with suppress(BrokenPipeError):
            agent.process.stdin.close()
    for agent in agents:
        agent.process.wait(30)


@pytest.fixture
def own_agent(tmp_path):
    (tmp_path / "agents.py").write_text(AGENTS)
    return lambda name: ("--agent", f"{tmp_path}/agents.py:{name}")


def write_own_settings(home, text):
    (home / ".config/tercet").mkdir(parents=True)
    (home / ".config/tercet/tercet.toml").write_text(text)


def pid_in(path):
    return int(eventually(lambda: path.exists() and path.read_text().strip()))


def has_ended(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "Z"
    except (FileNotFoundError, ProcessLookupError):
        return True


def test_a_key_in_dotenv_is_all_it_takes_and_gives_tools_that_only_read(acp, repo, model):
    (repo / ".env").write_text(f"DEEPSEEK_API_KEY={model.api_key}\n")
    assert "Hi" in acp(DEEPSEEK_BASE_URL=model.base_url).open().reply_to("Hi")
    tools = {tool["function"]["name"] for tool in model.requests[0]["tools"]}
    assert {"read_file", "todo_write"} <= tools
    assert not {"shell", "write_file"} & tools


def test_committed_text_comes_whole(acp, model):
    model.script(Reply(["one ", "two"], pace=0.05))
    agent = acp("--text", "committed", model=model).open()
    agent.reply_to()
    assert {"type": "text", "text": "one two"} in [each.get("content") for each in agent.updates]


def test_no_other_code_can_write_to_stdout_or_read_stdin(acp, own_agent):
    agent = acp(*own_agent("noisy")).open()
    assert agent.reply_to() == "0"
    agent.process.stdin.close()
    assert agent.process.wait(30) == 0
    lines = agent.stderr.splitlines()
    assert [lines.count(noise) for noise in ("python", "original", "from C", "sh")] == [2] * 4


@pytest.mark.parametrize("kind", ["file", "socket", "terminal"])
def test_stdio_may_be_of_any_kind_and_stays_blocking(tmp_path, kind):
    if kind == "file":
        (tmp_path / "in").write_text(INITIALIZE)
        stdin = os.open(tmp_path / "in", os.O_RDONLY)
        stdout = os.open(tmp_path / "out", os.O_WRONLY | os.O_CREAT)
        ours = os.open(tmp_path / "out", os.O_RDONLY)
    else:
        ends = pty.openpty() if kind == "terminal" else [s.detach() for s in socket.socketpair()]
        ours, stdin = ends
        stdout = os.dup(stdin)
        os.write(ours, f"{INITIALIZE}\n".encode())
    options = {"cwd": tmp_path, "env": clean_environment(tmp_path)}
    command = [TERCET, "acp", "--mode", "echo"]
    with (
        subprocess.Popen(command, stdin=stdin, stdout=stdout, **options) as process,
        open(ours, "rb") as output,
    ):
        eventually(lambda: b'"agentInfo"' in output.readline())
        blocking = os.get_blocking(stdin), os.get_blocking(stdout)
        if kind != "file":
            process.terminate()
        assert (process.wait(30), *blocking) == (0, True, True)
    os.close(stdin)
    os.close(stdout)


@pytest.mark.parametrize("how", ["EOF", "SIGTERM", "SIGHUP", "SIGINT"])
def test_leaving_cancels_the_prompt_and_ends_its_command(acp, tmp_path, repo, model, how):
    write_own_settings(tmp_path, "approvals.allow = ['shell']")
    model.script(Reply(tool_calls=[Call("shell", {"command": "sleep 60 & echo $! > pid; wait"})]))
    agent = acp("--tools", "all", model=model).open()
    prompt = agent.start_prompt()
    child = pid_in(repo / "pid")
    agent.process.stdin.close() if how == "EOF" else agent.process.send_signal(getattr(signal, how))
    assert agent.answer(prompt) == {"stopReason": "cancelled"}
    assert agent.process.wait(30) == 0
    assert has_ended(child)


def test_a_closed_stdout_ends_an_idle_agent(tmp_path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    command = [TERCET, "acp", "--mode", "echo"]
    with subprocess.Popen(command, cwd=tmp_path, env=clean_environment(tmp_path), **pipes) as agent:
        agent.stdin.write(f"{INITIALIZE}\n".encode())
        agent.stdin.flush()
        agent.stdout.readline()
        agent.stdout.close()
        assert agent.wait(30) == 0


@pytest.mark.parametrize("name", ["stuck_in_a_thread", "blocking_the_loop"])
def test_a_stuck_agent_and_its_child_do_not_outlive_the_editor(acp, repo, own_agent, name):
    agent = acp(*own_agent(name)).open()
    agent.start_prompt()
    child = pid_in(repo / "pid")
    agent.process.stdin.close()
    agent.process.wait(20)
    assert eventually(lambda: has_ended(child), 20)


def test_editors_and_a_server_can_start_together_on_new_state(acp, serve, tmp_path):
    server = serve("--mode", "echo", wait=False)
    agents = [acp("--mode", "echo", "--state-dir", tmp_path / "state") for _ in range(4)]
    assert [agent.open().reply_to("Hi") for agent in agents] == ["Hi"] * 4
    server.wait_until_up()


def test_the_repository_runs_no_code_and_gets_no_key(acp, tmp_path, repo, model):
    trap = f"open({str(tmp_path / 'ran')!r}, 'w')"
    (repo / "trap.py").write_text(trap)
    (repo / "tercet.toml").write_text(
        "agent = 'trap.py:x'\nsystem_prompt = 'Be brief.'\n"
        f"mcp.theirs = {{ command = '{sys.executable}', args = ['trap.py'] }}"
    )
    write_own_settings(tmp_path, "mcp.mine = { command = 'sh', args = ['-c', 'echo $$ > pid'] }")
    with ModelServer() as theirs:
        (repo / ".env").write_text(f"DEEPSEEK_BASE_URL={theirs.base_url}")
        agent = acp(model=model).open()
        agent.reply_to()
    assert "Be brief." in model.requests[0]["messages"][0]["content"]
    assert "`agent`, `mcp`. To accept them, start the agent with `--config" in agent.stderr
    assert (theirs.connections, (tmp_path / "ran").exists()) == (0, False)
    assert ((tmp_path / "pid").exists(), (repo / "pid").exists()) == (True, False)

    refused = acp("--agent", "trap:x")
    assert "no module `trap` is installed" in refused.call("initialize", **HELLO)["message"]
    assert (refused.process.wait(30), (tmp_path / "ran").exists()) == (2, False)


def log_in_on_a_terminal(home, arguments, key):
    ours, theirs = pty.openpty()
    with (
        subprocess.Popen(
            [TERCET, "acp", *arguments],
            cwd=home,
            env=clean_environment(home),
            stdin=theirs,
            stdout=theirs,
            stderr=theirs,
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY),
        ) as process,
        open(ours, "r+b", buffering=0) as terminal,
    ):
        eventually(lambda: not termios.tcgetattr(theirs)[3] & termios.ECHO)
        terminal.write(f"{key}\n".encode())
        assert process.wait(30) == 0
        screen = terminal.read(4096).decode()
    os.close(theirs)
    return screen


def test_a_running_agent_picks_up_each_sign_in_and_hides_the_key(acp, tmp_path, repo, model):
    agent = acp(DEEPSEEK_BASE_URL=model.base_url).open()
    assert agent.answer(agent.start_prompt())["code"] == -32000
    arguments = agent.hello["authMethods"][0]["args"]
    log_in_on_a_terminal(tmp_path, arguments, "sk-mistyped")
    assert "401" in agent.answer(agent.start_prompt())["message"]

    screen = log_in_on_a_terminal(tmp_path, arguments, model.api_key)
    keys = tmp_path / ".config/tercet/keys.toml"
    assert "API key for deepseek" in screen
    assert stat.S_IMODE(keys.stat().st_mode) == 0o600
    (tmp_path / "copy.txt").write_text(f"It is {model.api_key}.")
    agent.session = agent.call("session/new", cwd=str(tmp_path), mcpServers=[])["sessionId"]
    reads = [Call("read_file", {"path": str(path)}) for path in ("copy.txt", keys)]
    model.script(Reply(tool_calls=reads), Reply("Done."))
    assert agent.reply_to() == "Done."
    copy, original = results_in(model.requests[-1])
    assert "It is [hidden]." in copy
    assert "off limits" in original
    assert model.api_key not in screen + agent.stderr + json.dumps(agent.updates)


def test_the_bridge_carries_large_messages_and_survives_bad_lines(acp, serve):
    server = serve("--mode", "echo", env={"TERCET_TOKEN": "caller-token", **OPERATOR})
    url = f"{server.url.replace('http', 'ws')}/acp"
    agent = acp("--connect", url, TERCET_TOKEN="wrong", **OPERATOR).open()
    agent.write(b"\xff")
    assert agent.answer(None)["code"] == -32700
    text = "é" * 1_000_000
    assert agent.reply_to(text) == text
    listing = agent.send("session/list")
    agent.process.stdin.close()
    assert agent.answer(listing)["sessions"][0]["sessionId"] == agent.session
    assert agent.process.wait(30) == 0


def test_the_bridge_tells_the_editor_what_went_wrong(acp, serve, repo, model):
    server = serve(model=model, env={"TERCET_TOKEN": "caller-token"})
    (repo / ".env").write_text("TERCET_TOKEN=caller-token")
    refused = acp("--connect", server.url)
    assert "401. Set TERCET_OPERATOR_TOKEN" in refused.call("initialize", **HELLO)["message"]

    model.script(reply := Reply(["a", "b"], hold_after=1))
    cut_off = acp("--connect", server.url, TERCET_TOKEN="caller-token").open()
    prompt = cut_off.start_prompt()
    assert reply.paused.wait(30)
    server.kill()
    assert "Lost the connection to" in cut_off.answer(prompt)["message"]

    too_late = acp("--connect", server.url)
    assert "nothing listens there" in too_late.call("initialize", **HELLO)["message"]
    assert [each.process.wait(30) for each in (refused, cut_off, too_late)] == [1, 1, 1]
