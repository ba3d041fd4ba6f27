"""Reaching into a node of a `Cluster`, which takes no command that runs a test's code.

As a program, this is a node's process that `break_an_invariant` can crash.
"""

import gc
import os
import runpy
import signal

from tinybroker.local import runners
from tinybroker.server.node.broker_server import BrokerServer


def in_first_node(cluster, function):
    """Call `function` with the `BrokerServer` of an embedded node, on its loop."""
    supervisor = cluster._supervisor

    async def call():
        return function(supervisor.nodes[0].runner.host.node)

    return supervisor.run(call())


def make_processes_breakable(monkeypatch):
    monkeypatch.setattr(runners, "_CHILD_MODULE", __name__)


def break_an_invariant(cluster):
    """Crash the first node in a moment. If it is a process, `make_processes_breakable` first."""
    if pid := cluster.nodes[0].pid:
        os.kill(pid, signal.SIGUSR1)
    else:
        in_first_node(cluster, _break)


def _break(node):
    def broken():
        raise AssertionError("the high watermark went back")

    node.components.tasks.later(20, broken)


def _break_this_process(*_):
    (node,) = (each for each in gc.get_objects() if type(each) is BrokerServer)
    node.crashed.get_loop().call_soon_threadsafe(_break, node)


if __name__ == "__main__":
    signal.signal(signal.SIGUSR1, _break_this_process)
    runpy.run_module(runners._CHILD_MODULE, run_name="__main__")
