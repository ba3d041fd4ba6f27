"""The process of one node of `Cluster(processes=True)`. It ends when its parent's pipe closes."""

import asyncio
import logging
import logging.handlers
import os
import socket
import sys

from tinybroker.node.collector import pace_collector
from tinybroker.node.system import new_event_loop
from tinybroker.testing.host import Host
from tinybroker.testing.link import Pipe
from tinybroker.testing.observer import Observer


class _Forwarder(logging.handlers.QueueHandler):
    """Hands log records to the parent's `logging`, where an embedded node's would have gone."""

    def __init__(self, pipe: Pipe[Observer]) -> None:
        logging.Handler.__init__(self)
        self._pipe = pipe
        self._loop = asyncio.get_running_loop()

    def enqueue(self, record: logging.LogRecord) -> None:
        self._loop.call_soon_threadsafe(self._pipe.tell, Observer.logged, record)


async def _serve(descriptor: int, log_level: int) -> None:
    pipe: Pipe[Observer] = Pipe()
    host = pipe.local = Host(pipe)
    asyncio.get_running_loop().set_exception_handler(
        lambda _, context: host.fail(context.get("exception") or RuntimeError(context["message"]))
    )
    logging.basicConfig(handlers=[_Forwarder(pipe)], format="%(message)s")
    logging.getLogger("tinybroker").setLevel(log_level)
    await pipe.open(socket.socket(fileno=descriptor))
    pace_collector()
    await pipe.lost
    os._exit(0)


if __name__ == "__main__":
    new_event_loop().run_until_complete(_serve(int(sys.argv[1]), int(sys.argv[2])))
