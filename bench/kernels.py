"""The actor kernels as contenders. Each is a module that measures itself in a fresh process."""

import os
import subprocess
import sys
import time
from array import array
from functools import partial
from pathlib import Path

import msgspec

from bench.harness import CHECKOUT, TERCET, Contender, package_version, tercet_version
from bench.measure import STALL_SECONDS, Load, Meter, RoundFailed, Sample

# Tells go in batches, each closed by an ask. Otherwise an unbounded mailbox would fill for the
# whole round, and its kernel would be measured on a backlog.
TELLS_A_BATCH = 10_000


def kernels(work: str) -> list[Contender]:
    """Every kernel, doing what the function `work` of its module does."""

    def measure(module: str, load: Load, folder: Path) -> Sample:
        command = [sys.executable, "-m", module, work, msgspec.json.encode(load).decode()]
        limit = load.warmup_seconds + load.seconds + STALL_SECONDS
        try:
            child = subprocess.run(command, cwd=CHECKOUT, capture_output=True, timeout=limit)
        except subprocess.TimeoutExpired:
            raise RoundFailed(f"still running after {limit:g} s") from None
        if child.returncode:
            raise RoundFailed(child.stderr.decode(errors="replace")[-2000:])
        return msgspec.json.decode(child.stdout, type=Sample)

    return [
        Contender(TERCET, tercet_version, partial(measure, "bench.counter")),
        Contender(
            "pykka",
            partial(package_version, "pykka"),
            partial(measure, "bench.rivals.pykka_counter"),
        ),
    ]


def assignment() -> tuple[str, Load]:
    """In a kernel's process: the work to do, and under what load."""
    return sys.argv[1], msgspec.json.decode(sys.argv[2], type=Load)


class Tally:
    """In a kernel's process: what the senders did to a new counter before the deadline."""

    def __init__(self, seconds: float) -> None:
        self.sent: list[int] = []  # a list, because threads can append safely but not add
        self.latencies = array("d")
        self.deadline = time.perf_counter() + seconds
        self._meter = Meter(os.getpid())

    def sample(self, total: int) -> Sample:
        """The figures, if the counter's `total` shows that it handled every message."""
        if total != sum(self.sent):
            raise RoundFailed(f"sent {sum(self.sent)} messages, but {total} were handled")
        return self._meter.sample(total, self.latencies)


def hand_in(sample: Sample) -> None:
    print(msgspec.json.encode(sample).decode())
