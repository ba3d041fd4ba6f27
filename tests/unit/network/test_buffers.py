from tinybroker.config.broker import BrokerConfig
from tinybroker.network.buffers import Buffers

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
