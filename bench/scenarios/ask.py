"""Asks to one counter, each awaited and checked before its sender makes the next."""

from bench.harness import Scenario
from bench.kernels import kernels
from bench.measure import Load

SCENARIO = Scenario(
    name="ask",
    title="Asks to one actor",
    load=Load(concurrency=1, warmup_seconds=0.3, seconds=1.5),
    contenders=kernels("ask"),
)
