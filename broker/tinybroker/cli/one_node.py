"""Running one node in this process, until a signal or a failure ends it."""

import asyncio
import contextlib
import logging
import os
import resource
import signal
import sys
from collections.abc import Awaitable, Callable, Sequence

from tinybroker.cli.logs import log_to_standard_error
from tinybroker.cli.output import say_ready
from tinybroker.config.address import Address
from tinybroker.config.broker import BrokerConfig
from tinybroker.handlers.addresses import Guide
from tinybroker.node.collector import pace_collector
from tinybroker.node.node import Node
from tinybroker.node.system import new_event_loop, open_file_share, share_one_heap, system_ports

_WANTED_DESCRIPTORS = 10_240  # the most that macOS grants


def serve_node(
    config: BrokerConfig,
    join: Sequence[Address],
    *,
    durable: bool,
    supervised: bool,
    log_level: str | None,
    place: str | None,
    log_format: str = "text",
    metrics_port: int | None = None,
    guide: Guide | None = None,
    prepare: Callable[[Node], Awaitable[None]] | None = None,
) -> None:
    """`prepare` runs once the node serves, and before it says so."""
    _raise_descriptor_limit()
    share_one_heap()
    log_to_standard_error(log_format)
    logger = logging.getLogger("tinybroker")
    if log_level is None:  # a start that goes well prints its ready line, and what it ignored
        logging.getLogger("tinybroker.config").setLevel(logging.INFO)
    else:
        logger.setLevel(log_level.upper())

    async def start(node: Node) -> None:
        await node.start()
        if prepare is not None:
            await prepare(node)

    async def serve() -> None:
        ports = system_ports(durable=durable)
        if metrics_port is not None:
            from tinybroker.node.metrics.monitor import Monitor
            from tinybroker.node.metrics.recorder import Recorder

            recorder = Recorder()
            ports = ports._replace(meter=recorder)
        node = Node(config, ports, join=join, max_open_files=open_file_share(), guide=guide)
        stop_asked = _stop_requests(supervised)
        detail, monitor = place or f"data in {', '.join(config.log_dirs)}", None
        try:
            await node.bind()
            if metrics_port is not None:
                monitor = Monitor(node, recorder)
                port = await monitor.listen(node.address._replace(port=metrics_port))
                detail += f"; metrics on port {port}"
            if await _unless_asked_to_stop(node, asyncio.create_task(start(node)), stop_asked):
                say_ready([node.address], detail)
                pace_collector()
                logger.setLevel((log_level or "info").upper())
                await _unless_asked_to_stop(node, node.crashed, stop_asked)
            await node.stop(hand_over=stop_asked.result())
            if node.crashed.done():
                raise node.crashed.result()
        finally:
            if monitor is not None:
                monitor.close()
            node.abort()

    with asyncio.Runner(loop_factory=new_event_loop) as runner:
        runner.run(serve())


def _stop_requests(supervised: bool) -> "asyncio.Future[bool]":
    """Done at the first request to stop; true if other nodes are thought to carry on."""
    loop = asyncio.get_running_loop()
    asked: asyncio.Future[bool] = loop.create_future()

    def ask(hand_over: bool) -> None:
        if not asked.done():
            asked.set_result(hand_over)

    def watch_input() -> None:
        if not os.read(sys.stdin.fileno(), 1024):
            loop.remove_reader(sys.stdin.fileno())
            ask(False)  # the supervisor stops all nodes at once: nobody is left to hand over to

    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, ask, True)
    if supervised:
        loop.add_reader(sys.stdin.fileno(), watch_input)
    return asked


async def _unless_asked_to_stop(
    node: Node,
    work: "asyncio.Future[None] | asyncio.Future[BaseException]",
    stop_asked: "asyncio.Future[bool]",
) -> bool:
    """Wait for `work`, and say whether it was done. Raises the node's failure."""
    await asyncio.wait([work, stop_asked, node.crashed], return_when=asyncio.FIRST_COMPLETED)
    if node.crashed.done():
        if work is not node.crashed:
            work.cancel()
            await asyncio.gather(work, return_exceptions=True)  # or asyncio logs the failure again
        raise node.crashed.result()
    if not work.done():
        if work is not node.crashed:
            work.cancel()
        return False
    work.result()
    return True


def _raise_descriptor_limit() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < _WANTED_DESCRIPTORS:
        wanted = min(_WANTED_DESCRIPTORS, hard) if hard >= 0 else _WANTED_DESCRIPTORS
        with contextlib.suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
