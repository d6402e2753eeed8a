"""Conversations with the built-in agent, in which each turn is one tool call and an answer.

A contender is Tercet at one age of a conversation. It gets there unmeasured, is measured over the
turns around that one, and starts another conversation while there is time.
"""

import json
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import NamedTuple
from uuid import uuid4

from msgspec.structs import replace

from bench import wire
from bench.harness import TERCET, Contender, Scenario, tercet_version
from bench.measure import STALL_SECONDS, Load, Meter, RoundFailed, Sample, written_bytes
from bench.model import serving_model
from bench.servers import AGENTS, HOST, free_port, serving, tercet_serve

_SETTINGS = """\
model = "bench/instant"
extra_tools = [{tool}]
providers.bench = {{ base_url = "{url}", dialect = "deepseek" }}
"""


class _Step(NamedTuple):
    overhead: float
    until_tool: float
    written: int


def measure(turn: int, load: Load, folder: Path) -> Sample:
    port = free_port()
    with serving_model(HOST) as url:
        settings = _SETTINGS.format(tool=json.dumps(f"{AGENTS}:stamp"), url=url)
        (folder / "tercet.toml").write_text(settings)
        with serving(tercet_serve(port, folder), port, folder) as pid:
            _converse(port, pid, 10, load.warmup_seconds)
            meter = Meter(pid)
            with ThreadPoolExecutor(load.concurrency) as pool:
                runs = pool.map(
                    partial(_converse, port, pid, turn), [load.seconds] * load.concurrency
                )
                overheads, until_tool, written = zip(*[s for run in runs for s in run], strict=True)
            sample = meter.sample(len(overheads), overheads)
    return replace(
        sample,
        per_second=1 / statistics.mean(overheads),
        store_ms=statistics.median(until_tool) * 1e3,
        written_kb=statistics.median(written) / 1e3 or None if load.concurrency == 1 else None,
        cpu_us=None,  # The meter saw the unmeasured turns too.
        generator_cpu_percent=None,
    )


def _converse(port: int, pid: int, turn: int, seconds: float) -> list[_Step]:
    steps: list[_Step] = []
    deadline, margin = time.monotonic() + seconds, max(turn // 20, 5)
    with closing(HTTPConnection(HOST, port, timeout=STALL_SECONDS)) as connection:
        while not steps or time.monotonic() < deadline:
            context_id = str(uuid4())
            turns = [_take_turn(connection, pid, context_id, n) for n in range(turn + margin)]
            steps += turns[turn - margin :]
    return steps


def _take_turn(connection: HTTPConnection, pid: int, context_id: str, number: int) -> _Step:
    before = written_bytes(pid)
    request = wire.request("SendMessage", number, f"This is message {number}.", context_id)
    try:
        connection.request("POST", "/", request, {"Content-Type": "application/json"})
        body = connection.getresponse().read()
    except (OSError, HTTPException) as error:
        raise RoundFailed(f"a connection failed: {error}") from error
    if not (task := wire.result(body, number).task):
        raise RoundFailed(f"the reply is not a task: {body[:300]!r}")
    wire.expect_completed(task.status)
    overhead, until_tool = map(float, task.artifacts[0].parts[0].text.split())
    return _Step(overhead, until_tool, written_bytes(pid) - before)


SCENARIO = Scenario(
    name="steps",
    title="The runtime's share of a step with a tool, at turn 10 and later",
    load=Load(concurrency=1, warmup_seconds=0.5, seconds=2),
    contenders=[
        Contender(name, tercet_version, partial(measure, turn))
        for name, turn in ((TERCET, 10), ("tercet-turn-100", 100), ("tercet-turn-1000", 1000))
    ],
)
