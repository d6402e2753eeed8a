import os
import pty
import re
import select
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import pytest

from support.process import TERCET, clean_environment, running_server

HERE = Path(__file__).parent


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    """One real process, whose token is `sesame`."""
    folder = tmp_path_factory.mktemp("server")
    (folder / "tercet.toml").write_text('[card]\nname = "Per\\u001b[2Jformer"\n')
    env = {
        "TERCET_TOKEN": "sesame",
        "DEEPSEEK_BASE_URL": "http://127.0.0.1:9",
        "PYTHONPATH": str(HERE.parent),
    }
    with running_server(folder, ["--agent", f"{HERE / 'performer.py'}:performer"], env) as server:
        yield server


@pytest.fixture
def start(tmp_path, server):
    """`start("task get", ID)` runs `tercet task get URL ID` in an empty folder."""
    started = []

    def start(command, *arguments, url=server.url, env=(), **options):
        env = {"TERCET_TOKEN": "sesame", "TERM": "xterm", "NO_COLOR": "", **dict(env)}
        options = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE) | options
        line = [TERCET, *command.split(), url, *arguments]
        env = clean_environment(tmp_path, **env)
        started.append(subprocess.Popen(line, cwd=tmp_path, env=env, **options))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()


@pytest.fixture
def tercet(start):
    """Runs a command to its end, and gives its code, stdout and stderr."""

    def tercet(*arguments, stdin=b"", **options):
        process = start(*arguments, **options)
        out, err = process.communicate(stdin, timeout=30)
        assert b"Traceback" not in err
        return process.returncode, out.decode(), err.decode()

    return tercet


class Terminal:
    def __init__(self, process, master):
        self.process, self._master = process, master
        self.raw = b""
        self._seen = 0

    @property
    def text(self):
        """As it looks: without styles, and without lines that were erased."""
        text = self.raw.decode(errors="replace").replace("\r\n", "\n")
        text = re.sub(r"\x1b\[(\d+m|\?\d+[hl]\r?)", "", text)
        return re.sub(r"(?m)^.*\r\x1b\[K", "", text)

    def type(self, keys):
        os.write(self._master, keys.encode())

    def expect(self, words):
        deadline = time.monotonic() + 30
        while (found := self.raw.find(words.encode(), self._seen)) < 0:
            assert time.monotonic() < deadline and self._read(), self.text
        self._seen = found + len(words.encode())

    def answer(self, keys):
        self.expect("> ")
        self.type(keys)

    def finish(self):
        while self._read():
            pass
        assert "Traceback" not in self.text
        return self.process.wait(30)

    def _read(self):
        assert select.select([self._master], [], [], 30)[0], self.text
        data = b""
        with suppress(OSError):  # How Linux says that the other side has closed.
            data = os.read(self._master, 65536)
        self.raw += data
        return data


@pytest.fixture
def terminal(start):
    """Starts a command on a terminal of its own, where a typed Ctrl-C is a signal."""
    masters = []

    def terminal(*arguments, **options):
        master, slave = pty.openpty()
        masters.append(master)
        name = os.ttyname(slave)
        process = start(
            *arguments,
            start_new_session=True,
            preexec_fn=lambda: os.close(os.open(name, os.O_RDWR)),
            **dict.fromkeys(("stdin", "stdout", "stderr"), slave) | options,
        )
        os.close(slave)
        return Terminal(process, master)

    yield terminal
    for master in masters:
        os.close(master)
