"""Runs a scenario's contenders in turn, round after round, each time in a fresh process."""

import importlib.metadata
import sys
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec import Struct

from bench.measure import Load, RoundFailed, Sample
from tercet.actors.version import VERSION

CHECKOUT = Path(__file__).resolve().parents[1]
TERCET = "tercet"


class NotInstalled(Exception):
    """A contender cannot run here, and is skipped."""


class Contender(Struct, frozen=True):
    name: str
    version: Callable[[], str]  # raises NotInstalled
    measure: Callable[[Load, Path], Sample]  # one round, given an empty folder; raises RoundFailed


class Scenario(Struct, frozen=True):
    name: str
    title: str
    load: Load
    contenders: list[Contender]


class Entry(Struct):
    """How one contender fared in one scenario."""

    name: str
    version: str | None = None
    rounds: list[Sample] = []
    skipped: str | None = None
    failed: str | None = None


def tercet_version() -> str:
    return VERSION


def package_version(name: str) -> str:
    try:
        return importlib.metadata.version(name)
    except importlib.metadata.PackageNotFoundError:
        raise NotInstalled(f"{name} is not installed; `make bench` installs it") from None


def run(scenario: Scenario, rounds: int, folder: Path) -> list[Entry]:
    entries = [_enter(contender) for contender in scenario.contenders]
    runners = list(zip(scenario.contenders, entries, strict=True))
    for number in range(1, rounds + 1):
        for contender, entry in runners:
            if entry.skipped or entry.failed:
                continue
            print(f"{scenario.name}, round {number} of {rounds}: {entry.name}", file=sys.stderr)
            try:
                with TemporaryDirectory(dir=folder) as scratch:
                    entry.rounds.append(contender.measure(scenario.load, Path(scratch)))
            except RoundFailed as error:
                entry.failed = str(error)
                entry.rounds.clear()
        # Nobody always goes first, so a machine that drifts favours no one.
        runners = runners[1:] + runners[:1]
    return entries


def _enter(contender: Contender) -> Entry:
    try:
        return Entry(contender.name, contender.version())
    except NotInstalled as error:
        return Entry(contender.name, skipped=str(error))
