"""What one round measures, and how."""

import os
import time
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

STALL_SECONDS = 30


class RoundFailed(Exception):
    """A contender did not start, stalled or answered wrongly, so it has no figures."""


class Load(Struct, frozen=True):
    concurrency: int
    warmup_seconds: float
    seconds: float


class Sample(Struct, frozen=True):
    """One contender's figures from one round. None where a figure does not apply."""

    per_second: float
    p50_ms: float | None
    p99_ms: float | None
    cpu_us: float | None  # of the contender's process, all threads, for each operation
    peak_memory_mb: float | None
    generator_cpu_percent: float | None  # of one core
    store_ms: float | None = None  # the median from a model's reply to its tool's start
    written_kb: float | None = None  # to files, for each operation
    stall_ms: float | None = None  # the longest that other work had to wait


class Meter:
    """Watches the process `pid` from now until `sample`; any other load is this process's."""

    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._cpu = _cpu_seconds(pid)
        self._own_cpu = time.process_time()
        self._started = time.perf_counter()

    def sample(self, operations: int, latencies: Sequence[float] = ()) -> Sample:
        elapsed = time.perf_counter() - self._started
        own_share = (time.process_time() - self._own_cpu) / elapsed
        cpu = _cpu_seconds(self._pid) - self._cpu
        peak_memory = _peak_memory_mb(self._pid)
        ordered = sorted(latencies)
        return Sample(
            per_second=operations / elapsed,
            p50_ms=_percentile_ms(ordered, 50),
            p99_ms=_percentile_ms(ordered, 99),
            cpu_us=cpu / operations * 1e6 if cpu else None,
            peak_memory_mb=peak_memory,
            generator_cpu_percent=None if self._pid == os.getpid() else own_share * 100,
        )


def _percentile_ms(ordered: Sequence[float], percent: int) -> float | None:
    return ordered[len(ordered) * percent // 100] * 1e3 if ordered else None


# The standard library cannot watch a running process, so these figures need Linux's /proc.
_HAS_PROC = Path("/proc/self/status").exists()


def _cpu_seconds(pid: int) -> float:
    if not _HAS_PROC:
        return 0
    after_name = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2]
    user_ticks, system_ticks = after_name.split()[11:13]
    return (int(user_ticks) + int(system_ticks)) / os.sysconf("SC_CLK_TCK")


def written_bytes(pid: int) -> int:
    """To files so far. What is sent on a socket does not count."""
    if not _HAS_PROC:
        return 0
    return int(Path(f"/proc/{pid}/io").read_text().partition("wchar:")[2].split()[0])


def _peak_memory_mb(pid: int) -> float | None:
    if not _HAS_PROC:
        return None
    kibibytes = Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]
    return int(kibibytes) * 1024 / 1e6
