"""The process of one node of `Cluster(processes=True)`. It ends when its channel closes."""

import asyncio
import logging
import logging.handlers
import os
import sys

from tinybroker.local.control import ControlChannel, SocketChannel
from tinybroker.local.history import ClusterHistory
from tinybroker.local.host import NodeHost
from tinybroker.server.node.collector import pace_collector
from tinybroker.server.node.long_turns import LongTurnLog
from tinybroker.server.node.system import new_event_loop, shorten_lock_waits


class _LogForwarder(logging.handlers.QueueHandler):
    """Hands log records to the parent's `logging`, where an embedded node's would have gone."""

    def __init__(self, channel: ControlChannel) -> None:
        logging.Handler.__init__(self)
        self._channel = channel
        self._loop = asyncio.get_running_loop()

    def enqueue(self, record: logging.LogRecord) -> None:
        fields = {k: v for k, v in vars(record).items() if isinstance(v, str | int | float | None)}
        self._loop.call_soon_threadsafe(self._channel.tell, ClusterHistory.logged, fields)


async def _serve(log_level: int) -> None:
    channel = SocketChannel()
    host = NodeHost(channel)
    asyncio.get_running_loop().set_exception_handler(
        lambda _, context: host.fail(context.get("exception") or RuntimeError(context["message"]))
    )
    logging.basicConfig(handlers=[_LogForwarder(channel)], format="%(message)s")
    logging.getLogger("tinybroker").setLevel(log_level)
    await channel.open()
    pace_collector()
    shorten_lock_waits()
    LongTurnLog()
    await channel.closed
    os._exit(0)


if __name__ == "__main__":
    asyncio.Runner(loop_factory=new_event_loop).run(_serve(int(sys.argv[1])))
