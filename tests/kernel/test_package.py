"""What a program gets by importing the kernel: precise types, and little else."""

import re
import subprocess
import sys

SAMPLE = """
from typing import assert_type

from tercet.actors import Actor, Keyed, Ref, Reply, Request, System

class Add(Request[int], frozen=True):
    amount: int

class Name(Request[str | None]):
    pass

class Foreign(Request[int]):
    pass

class Counter(Actor[Add | Name]):
    def __init__(self, start: int) -> None: ...

    async def receive(self, message: Add | Name) -> None:
        if isinstance(message, Add):
            assert_type(self.defer(message), Reply[int])

async def main(system: System) -> None:
    counter = await system.spawn(Counter, 0)
    assert_type(counter, Ref[Add | Name])
    assert_type(await counter.ask(Add(1)), int)
    assert_type(await counter.ask_nowait(Name()), str | None)
    assert_type(system.keyed(Counter), Keyed[int, Add | Name])
    narrower: Ref[Add] = counter
    await narrower.ask(Name())  # refused
    await counter.ask(Foreign())  # refused
    await counter.tell(Foreign())  # refused
    await counter.ask(Add("one"))  # refused
    await system.spawn(Counter, "zero")  # refused
"""

IMPORTS = """
import sys
import msgspec, trio

before = {name.partition(".")[0] for name in sys.modules}
import tercet.actors

after = {name.partition(".")[0] for name in sys.modules}
print(*(after - before - sys.stdlib_module_names - {"tercet"}))
print(*{name.split(".")[1] for name in sys.modules if name.startswith("tercet.")})
"""


def python(*args, cwd):
    return subprocess.run([sys.executable, *args], cwd=cwd, capture_output=True, text=True)


def test_mypy_infers_replies_and_refuses_the_messages_of_another_actor(tmp_path):
    (tmp_path / "sample.py").write_text(SAMPLE)
    report = python("-m", "mypy", "--strict", "sample.py", cwd=tmp_path).stdout
    refused = {int(line) for line in re.findall(r"^sample.py:(\d+): error", report, re.MULTILINE)}
    marked = {n for n, line in enumerate(SAMPLE.splitlines(), 1) if line.endswith("# refused")}
    assert refused == marked, report


def test_importing_loads_no_package_but_trio_and_msgspec(tmp_path):
    result = python("-c", IMPORTS, cwd=tmp_path)
    assert result.stdout.splitlines() == ["", "actors"], result.stderr
