"""Sums up the rounds, for the table and for the JSON file."""

import os
import platform
import statistics
import textwrap
import time
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

from msgspec import Struct

from bench.harness import TERCET, Entry, Scenario
from bench.measure import Load, Sample

BUSY_GENERATOR_PERCENT = 80

# A field of `Sample`, and its heading.
COLUMNS = {
    "p50_ms": "p50 ms",
    "p99_ms": "p99 ms",
    "store_ms": "store ms",
    "written_kb": "written KB",
    "stall_ms": "stall ms",
    "cpu_us": "CPU µs",
    "peak_memory_mb": "peak MB",
    "generator_cpu_percent": "generator %",
}

LEGEND = """\
Figures are medians of the rounds; the spread is the slowest and the fastest round's rate.
CPU is the contender's, for each operation. "generator %" is the load generator's share of a core.
"ratio" is Tercet's rate over the rival's.
In `steps`, latency runs from the model's reply to its next request, and the rate is its inverse.
"store ms" is the part before the tool starts, with one commit. "written KB" is for a turn."""


class Machine(Struct):
    system: str
    cores: int | None
    python: str
    synced_write_ms: float  # near zero on a RAM disk, which would flatter Tercet

    def __str__(self) -> str:
        return (
            f"{self.system}, {self.cores} cores, Python {self.python}; "
            f"a synced write takes {_figure(self.synced_write_ms)} ms"
        )


class Outcome(Struct):
    scenario: str
    title: str
    load: Load
    contenders: list[Entry]
    medians: dict[str, Sample]  # by contender
    tercet_ratios: dict[str, float]  # by rival


def describe_machine(folder: Path) -> Machine:
    durations = []
    with TemporaryFile(dir=folder, buffering=0) as file:
        for _ in range(25):
            started = time.perf_counter()
            file.write(bytes(4096))
            os.fsync(file.fileno())
            durations.append(time.perf_counter() - started)
    system = f"{platform.system()} {platform.machine()}"
    synced_write_ms = statistics.median(durations) * 1e3
    return Machine(system, os.cpu_count(), platform.python_version(), synced_write_ms)


def sum_up(scenario: Scenario, entries: list[Entry]) -> Outcome:
    medians = {entry.name: _median(entry.rounds) for entry in entries if entry.rounds}
    ratios = {
        name: medians[TERCET].per_second / median.per_second
        for name, median in medians.items()
        if name != TERCET and TERCET in medians
    }
    return Outcome(scenario.name, scenario.title, scenario.load, entries, medians, ratios)


def _median(rounds: list[Sample]) -> Sample:
    def median_of(field: str) -> Any:
        values = [getattr(sample, field) for sample in rounds]
        return None if None in values else statistics.median(values)

    return Sample(*map(median_of, Sample.__struct_fields__))


def render(outcome: Outcome) -> str:
    rows = [["", "a second", "spread", *COLUMNS.values(), "ratio"]]
    rows += [_row(entry, outcome) for entry in outcome.contenders if entry.rounds]
    notes = [note for entry in outcome.contenders if (note := _note(entry))]
    load = outcome.load
    return "\n".join(
        [
            f"{outcome.scenario}: {outcome.title}; {load.concurrency} at once, "
            f"{load.seconds:g} s a round",
            textwrap.indent("\n".join([*_align(rows), *notes]), "  "),
        ]
    )


def _row(entry: Entry, outcome: Outcome) -> list[str]:
    median = outcome.medians[entry.name]
    rates = [sample.per_second for sample in entry.rounds]
    return [
        f"{entry.name} {entry.version}",
        _figure(median.per_second),
        f"{_figure(min(rates))}-{_figure(max(rates))}",
        *(_figure(getattr(median, field)) for field in COLUMNS),
        _figure(outcome.tercet_ratios.get(entry.name)),
    ]


def _note(entry: Entry) -> str | None:
    if entry.skipped:
        return f"{entry.name} was skipped: {entry.skipped}"
    if entry.failed:
        return f"{entry.name} FAILED: {entry.failed}"
    if any((s.generator_cpu_percent or 0) > BUSY_GENERATOR_PERCENT for s in entry.rounds):
        return f"{entry.name} may be faster than shown: the load generator was near its limit"
    return None


def _align(rows: list[list[str]]) -> list[str]:
    """Lines up the columns, and leaves out those with only a heading."""
    names, *figures = zip(*rows, strict=True)
    columns = [[name.ljust(max(map(len, names))) for name in names]]
    for column in figures:
        if any(column[1:]):
            columns.append([cell.rjust(max(map(len, column))) for cell in column])
    return ["  ".join(row).rstrip() for row in zip(*columns, strict=True)]


def _figure(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"
