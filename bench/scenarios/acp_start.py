"""From spawning `tercet acp` to its answer to `initialize`, beside the least that could take."""

import sys
import time
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from bench.harness import TERCET, Contender, Scenario, package_version, tercet_version
from bench.measure import Load, Meter, Sample
from bench.scenarios.editor import TERCET_ACP, editing

# It answers and waits, so that neither contender's time includes an exit.
_FLOOR = """import trio, msgspec; input(); print('{"result": {}}', flush=True); input()"""


def measure(command: list[str], load: Load, folder: Path) -> Sample:
    _start_repeatedly(command, folder, load.warmup_seconds)
    return _start_repeatedly(command, folder, load.seconds)


def _start_repeatedly(command: list[str], folder: Path, seconds: float) -> Sample:
    latencies: list[float] = []
    while True:
        began = time.perf_counter()
        with editing(command, folder) as editor:
            editor.call("initialize", protocolVersion=1)
            latencies.append(time.perf_counter() - began)
            if sum(latencies) >= seconds:
                sample = Meter(editor.pid).sample(len(latencies), latencies)
                rate = len(latencies) / sum(latencies)
                return replace(sample, per_second=rate, cpu_us=None, generator_cpu_percent=None)


SCENARIO = Scenario(
    name="acp-start",
    title="From spawning an editor's agent to its first answer",
    load=Load(concurrency=1, warmup_seconds=0.5, seconds=3),
    contenders=[
        Contender(TERCET, tercet_version, partial(measure, TERCET_ACP)),
        Contender(
            "import-trio-msgspec",
            partial(package_version, "trio"),
            partial(measure, [sys.executable, "-c", _FLOOR]),
        ),
    ],
)
