"""pykka's side of the kernel scenarios: threads sending to one counter.

It uses plain messages and `on_receive`, which are faster than pykka's proxies.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from time import perf_counter

from msgspec import Struct
from pykka import ActorRef, ThreadingActor

from bench.kernels import TELLS_A_BATCH, Tally, assignment, hand_in
from bench.measure import RoundFailed, Sample


class Add(Struct):
    amount: int


class Counter(ThreadingActor):
    total = 0

    def on_receive(self, message: Add) -> int:
        self.total += message.amount
        return self.total


def ask(counter: ActorRef[Counter], tally: Tally) -> None:
    sent = 0
    while (started := perf_counter()) < tally.deadline:
        sent += 1
        if counter.ask(Add(1)) < sent:
            raise RoundFailed("an ask was answered before it was handled")
        tally.latencies.append(perf_counter() - started)
    tally.sent.append(sent)


def tell(counter: ActorRef[Counter], tally: Tally) -> None:
    while perf_counter() < tally.deadline:
        for _ in range(TELLS_A_BATCH):
            counter.tell(Add(1))
        counter.ask(Add(0))
        tally.sent.append(TELLS_A_BATCH)


Sender = Callable[[ActorRef[Counter], Tally], None]
SENDERS: dict[str, Sender] = {"ask": ask, "tell": tell}


def measure(sender: Sender, senders: int, seconds: float) -> Sample:
    counter = Counter.start()
    try:
        tally = Tally(seconds)
        with ThreadPoolExecutor(senders) as pool:
            for future in [pool.submit(sender, counter, tally) for _ in range(senders)]:
                future.result()
        return tally.sample(counter.ask(Add(0)))
    finally:
        counter.stop()


if __name__ == "__main__":
    work, load = assignment()
    measure(SENDERS[work], load.concurrency, load.warmup_seconds)
    hand_in(measure(SENDERS[work], load.concurrency, load.seconds))
