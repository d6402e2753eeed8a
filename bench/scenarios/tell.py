"""Tells to one counter. They count only once it has handled them, as its total shows."""

from bench.harness import Scenario
from bench.kernels import kernels
from bench.measure import Load

SCENARIO = Scenario(
    name="tell",
    title="Tells handled by one actor",
    load=Load(concurrency=1, warmup_seconds=0.3, seconds=1.5),
    contenders=kernels("tell"),
)
