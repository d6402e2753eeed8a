"""From a publish until a subscriber on another connection has it, each client in Python.

Each pair has a topic of its own and one message on its way. Tercet syncs every message to disk
before anyone sees it, and Redis pub/sub stores none, so Tercet also runs on its memory store.
"""

import json
import shutil
import socket
import subprocess
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from time import perf_counter

import trio

from bench.harness import TERCET, Contender, NotInstalled, Scenario, package_version, tercet_version
from bench.measure import STALL_SECONDS, Load, Meter, RoundFailed, Sample
from bench.servers import HOST, free_port, serving, tercet_serve
from tercet.transports.blackboard import connect_board

Drive = Callable[[int, int, float], list[float]]  # from a port, pairs and seconds to latencies


def _message(number: int) -> dict[str, object]:
    return {"number": number, "endpoints": ["/login", "/logout", "/refresh"]}


def _check(received: object, number: int) -> None:
    if received != _message(number):
        raise RoundFailed(f"published message {number} and got {received!r}")


def _sample(drive: Drive, port: int, pid: int, load: Load) -> Sample:
    try:
        drive(port, load.concurrency, load.warmup_seconds)
        meter = Meter(pid)
        latencies = drive(port, load.concurrency, load.seconds)
    except Exception as error:
        raise RoundFailed(repr(error)) from error
    return meter.sample(len(latencies), latencies)


async def _tercet_pairs(port: int, pairs: int, seconds: float) -> list[float]:
    url, latencies = f"http://{HOST}:{port}", list[float]()

    async def pair(topic: str) -> None:
        async with (
            connect_board(url) as publisher,
            connect_board(url) as subscriber,
            subscriber.watch(topic) as watch,
        ):
            number, deadline = 0, perf_counter() + seconds
            while (started := perf_counter()) < deadline:
                number += 1
                await publisher.publish(topic, "key", _message(number))
                update = await anext(watch)
                latencies.append(perf_counter() - started)
                _check(update.entry and update.entry.payload, number)

    with trio.fail_after(seconds + STALL_SECONDS):
        async with trio.open_nursery() as nursery:
            for index in range(pairs):
                nursery.start_soon(pair, f"topic {index}")
    return latencies


def _tercet(options: list[str], load: Load, folder: Path) -> Sample:
    port = free_port()
    with serving([*tercet_serve(port, folder), "--mode", "echo", *options], port, folder) as pid:
        return _sample(partial(trio.run, _tercet_pairs), port, pid, load)


def _redis_pairs(port: int, pairs: int, seconds: float) -> list[float]:
    from redis import Redis

    def pair(index: int) -> list[float]:
        topic, latencies = f"topic {index}", []
        with Redis(HOST, port, socket_timeout=STALL_SECONDS) as client, client.pubsub() as heard:
            heard.subscribe(topic)
            messages = heard.listen()
            next(messages)  # It confirms the subscription.
            number, deadline = 0, perf_counter() + seconds
            while (started := perf_counter()) < deadline:
                number += 1
                client.publish(topic, json.dumps(_message(number)))
                received = json.loads(next(messages)["data"])
                latencies.append(perf_counter() - started)
                _check(received, number)
        return latencies

    with ThreadPoolExecutor(pairs) as pool:
        return [latency for latencies in pool.map(pair, range(pairs)) for latency in latencies]


def _listens(port: int) -> bool:
    with suppress(OSError), socket.create_connection((HOST, port)):
        return True
    return False


def _redis(load: Load, folder: Path) -> Sample:
    port = free_port()
    command = ["redis-server", "--bind", HOST, "--port", str(port), "--save", ""]
    with serving(command, port, folder, _listens) as pid:
        return _sample(_redis_pairs, port, pid, load)


def _redis_version() -> str:
    client = package_version("redis")
    if not shutil.which("redis-server"):
        raise NotInstalled("redis-server is not installed; Debian has it under that name")
    banner = subprocess.check_output(["redis-server", "--version"], text=True)
    return f"{banner.partition('v=')[2].split()[0]} (client {client})"


SCENARIO = Scenario(
    name="pubsub",
    title="From a publish until a subscriber has it, over the network",
    load=Load(concurrency=1, warmup_seconds=0.5, seconds=3),
    contenders=[
        Contender(TERCET, tercet_version, partial(_tercet, [])),
        Contender("tercet-memory", tercet_version, partial(_tercet, ["--store", "memory"])),
        Contender("redis", _redis_version, _redis),
    ],
)
