import asyncio

from tinybroker.config.broker import BrokerConfig
from tinybroker.server.network.buffers import AbandonedRequest, Buffers

MIB = 1 << 20


class Holder:
    def __init__(self, buffers, pile, size):
        self.dropped = False
        self._buffers = buffers
        buffers.hold(self, size, pile, progressed=True)

    def drop(self, limit, reason):
        self.dropped = True
        self._buffers.release(self)


def budget(size):
    config = BrokerConfig.parse({"max.buffered.bytes": size})
    return Buffers(lambda: config)


def test_connections_that_pass_for_nodes_neither_pass_the_budget_nor_push_clients_out():
    buffers = budget(128 * MIB)
    clients = [Holder(buffers, buffers.waiting, MIB) for _ in range(10)]
    nodes = [Holder(buffers, buffers.of_nodes, 50 * MIB) for _ in range(20)]
    assert buffers.total <= 128 * MIB
    assert not any(client.dropped for client in clients)
    assert [node.dropped for node in nodes] == [True] * 18 + [False] * 2


def test_a_small_budget_does_not_cut_off_followers():
    buffers = budget(MIB)
    followers = [Holder(buffers, buffers.of_nodes, 10 * MIB) for _ in range(4)]
    assert not any(follower.dropped for follower in followers)


def test_large_responses_make_the_next_wait_and_close_nobody():
    buffers = budget(128 * MIB)
    writers = [Holder(buffers, buffers.unfinished, MIB) for _ in range(10)]
    readers = []
    while buffers.largest_batch() is None:
        readers.append(Holder(buffers, buffers.large, 63 * MIB))
    assert len(readers) == 2 and buffers.largest_batch() == 2 * MIB
    assert not any(each.dropped for each in writers + readers)
    buffers.release(readers[0])
    assert buffers.largest_batch() is None


def test_followers_of_large_batches_take_turns_and_do_not_close_each_other():
    buffers = budget(128 * MIB)
    clients = [Holder(buffers, buffers.waiting, MIB) for _ in range(50)]
    followers = []
    while buffers.largest_batch(for_node=True) is None:
        followers.append(Holder(buffers, buffers.of_nodes, 50 * MIB))
    assert len(followers) == 2 and buffers.largest_batch() is None
    assert not any(each.dropped for each in clients + followers)


def test_large_responses_that_cannot_wait_are_bounded_too():
    buffers = budget(128 * MIB)
    readers = [Holder(buffers, buffers.large, 10 * MIB) for _ in range(100)]
    assert [reader.dropped for reader in readers] == [True] * 87 + [False] * 13


def test_requests_whose_clients_hung_up_count_and_are_given_up_first():
    async def main():
        buffers = budget(10 * MIB)
        tasks = [asyncio.create_task(asyncio.Event().wait()) for _ in range(4)]
        for task in tasks:
            buffers.hold(
                AbandonedRequest(buffers, task), 2 * MIB, buffers.abandoned, progressed=True
            )
        writers = [Holder(buffers, buffers.unfinished, 3 * MIB) for _ in range(2)]
        assert [bool(task.cancelling()) for task in tasks] == [True, True, False, False]
        assert not any(writer.dropped for writer in writers)
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        assert buffers.total == 6 * MIB

    asyncio.run(main())
