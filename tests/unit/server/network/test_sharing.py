"""How the loop and the worker that inflates batches are shared."""

import asyncio
from functools import partial

from tinybroker.server.apis.produce.decompression_queue import DecompressionQueue
from tinybroker.server.network.fair_scheduler import SLICE_S, FairScheduler
from tinybroker_protocol import records
from tinybroker_protocol.errors import ErrorCode


class Loop:
    def __init__(self):
        self.now_s, self.due, self.served = 0.0, [], []
        self.turns = FairScheduler(self, lambda: self.now_s)

    def soon(self, callback):
        self.due.append(callback)

    def queue(self, name, cost_s, *, heavy):
        def turn():
            self.now_s += cost_s
            self.served.append(name)

        self.turns.queue(turn, heavy=heavy)

    def run_once(self):
        (callback,), self.due, self.served = self.due, [], []
        callback()
        return self.served


def test_the_loop_comes_round_after_each_slice_however_many_wait():
    loop = Loop()
    for number in range(1000):
        loop.queue(number, SLICE_S * 0.3, heavy=True)
    assert loop.run_once() == [0, 1, 2, 3]
    assert loop.turns.left_s == 0
    while loop.due:
        last = loop.run_once()
    assert last[-1] == 999 and loop.turns.left_s == SLICE_S


def test_light_and_heavy_connections_both_advance_in_every_round():
    loop = Loop()
    for _ in range(100):
        loop.queue("heavy", 10 * SLICE_S, heavy=True)
        loop.queue("light", SLICE_S / 3, heavy=False)
    assert loop.run_once() == loop.run_once() == ["light", "light", "heavy"]


class Peer:
    closed = False

    def on_close(self, callback):
        self.callback = callback


class Workers:
    def __init__(self):
        self.running = self.most = 0

    async def run(self, work):
        self.running += 1
        self.most = max(self.most, self.running)
        await asyncio.sleep(0)
        self.running -= 1
        return work()


def inflate(done, name, size, max_decompressed_bytes):
    if size > max_decompressed_bytes:
        raise records.DecompressionLimitError(ErrorCode.MESSAGE_TOO_LARGE)
    done.append(name)


def test_one_batch_inflates_at_a_time_and_a_usual_one_passes_a_queue_of_huge_ones():
    workers, done = Workers(), []

    async def main():
        inflation = DecompressionQueue(workers)
        huge = partial(inflate, done, "huge", 100 << 20)
        tasks = [asyncio.create_task(inflation.validate(Peer(), 1000, huge)) for _ in range(20)]
        await tasks[0]
        await inflation.validate(Peer(), 1 << 20, partial(inflate, done, "usual", 5 << 20))
        await asyncio.gather(*tasks)

    asyncio.run(main())
    assert workers.most == 1 and len(done) == 21 and done.index("usual") <= 2


def test_few_batches_stay_queued_for_connections_that_have_ended():
    done = []

    async def main():
        inflation, peers = DecompressionQueue(Workers()), [Peer() for _ in range(20)]
        work = partial(inflate, done, "any", 0)
        tasks = [asyncio.create_task(inflation.validate(peer, 1000, work)) for peer in peers]
        await asyncio.sleep(0)
        for peer in peers:
            peer.closed = True
            peer.callback()
        await asyncio.wait(tasks)

    asyncio.run(main())
    assert len(done) == 3
