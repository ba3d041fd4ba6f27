"""Running one node in this process, until a signal or a failure ends it."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import closing
from typing import NamedTuple

from tinybroker.config.address import Address
from tinybroker.config.broker import BrokerConfig
from tinybroker.config.listeners import is_wildcard
from tinybroker.local import load_console
from tinybroker.local.terminal import printable, say_console, say_ready
from tinybroker.ports.native import machine, signals
from tinybroker.server.apis.addresses import AddressAdvisor
from tinybroker.server.node import system
from tinybroker.server.node.broker_server import BrokerServer
from tinybroker.server.node.collector import pace_collector
from tinybroker.server.node.loading import load_for_start
from tinybroker.server.node.long_turns import LongTurnLog
from tinybroker.server.node.system import shorten_lock_waits

_LOG_LAYOUT = "%(asctime)s %(levelname)s %(name)s: %(message)s"


class Monitoring(NamedTuple):
    """How a node's process logs, and where it serves its metrics, if anywhere."""

    log_level: str | None
    log_format: str
    metrics_port: int | None


class NodeCompanion:
    """Runs beside a node, and may put off its stop. This one does nothing."""

    async def attach(self, node: BrokerServer) -> None:
        """The node listens, and has yet to start."""

    async def before_stop(self) -> None:
        """The node has been asked to stop, and serves until this returns."""

    def close(self) -> None:
        """The node has ended, perhaps before `attach`."""


_ALONE = NodeCompanion()


def serve_node(
    config: BrokerConfig,
    join: Sequence[Address],
    monitoring: Monitoring,
    *,
    ephemeral: bool = False,
    supervised: bool = False,
    advisor: AddressAdvisor | None = None,
    prepare: Callable[[BrokerServer], Awaitable[None]] | None = None,
    companion: NodeCompanion = _ALONE,
) -> None:
    """`prepare` runs once the node serves, and before it says so."""
    log_level, log_format, metrics_port = monitoring
    machine.raise_descriptor_limit()
    machine.share_one_heap()
    shorten_lock_waits()
    _log_to_standard_error(log_format)
    logger = logging.getLogger("tinybroker")
    if log_level is None:  # a start that goes well prints its ready line, and what it ignored
        logging.getLogger("tinybroker.config").setLevel(logging.INFO)
    else:
        logger.setLevel(log_level.upper())

    async def start(node: BrokerServer) -> None:
        await node.start(load_for_start)
        if prepare is not None:
            await prepare(node)

    async def serve() -> None:
        stop_asked, host = _stop_on_signal(), None
        if supervised:
            from tinybroker.local.host import ServeHost

            host = ServeHost(config.node_id, stop_asked)
            ports = await host.open(config.log_dirs[0])
        else:
            ports = system.system_ports(durable=not ephemeral)
        if metrics_port is not None:
            from tinybroker.server.node.metrics.monitor import Monitor
            from tinybroker.server.node.metrics.recorder import MetricsRecorder

            recorder = MetricsRecorder()
            ports = ports._replace(meter=recorder)
        node = BrokerServer(
            config,
            ports,
            join=join,
            max_open_files=system.open_file_share(),
            advisor=advisor,
            load_console=load_console,
        )
        detail, monitor = describe_data(config.log_dirs, ephemeral), None
        try:
            await node.bind()
            if host is not None:
                host.attach(node)
            await companion.attach(node)
            if metrics_port is not None:
                monitor = Monitor(node, recorder)
                port = await monitor.listen(node.address._replace(port=metrics_port))
                detail += f"; metrics on port {port}"
            if await _unless_asked_to_stop(node, asyncio.create_task(start(node)), stop_asked):
                say_ready([node.address], detail)
                if host is not None:
                    host.tell_ready()
                pace_collector()
                logger.setLevel((log_level or "info").upper())
                if config.http_enable and config.client_listeners and not supervised:
                    say_console(_console_url(config, node.address), log_format)
                with closing(LongTurnLog()):
                    await _unless_asked_to_stop(node, node.crashed, stop_asked)
                    await companion.before_stop()
            await node.stop(hand_over=stop_asked.result())
            if node.crashed.done():
                raise node.crashed.result()
        finally:
            if monitor is not None:
                monitor.close()
            companion.close()
            node.abort()

    with asyncio.Runner(loop_factory=system.new_event_loop) as runner:
        runner.run(serve())


def describe_data(directories: Sequence[str], ephemeral: bool) -> str:
    """What the ready line says of the data."""
    return "data is thrown away on exit" if ephemeral else f"data in {', '.join(directories)}"


def _console_url(config: BrokerConfig, address: Address) -> str:
    is_secure = "SSL" in (config.security_protocol(config.client_listeners[0].name) or "")
    host = "localhost" if is_wildcard(address.host) else address.host
    return f"{'https' if is_secure else 'http'}://{address._replace(host=host)}"


def _stop_on_signal() -> "asyncio.Future[bool]":
    """Done at the first request to stop; true if other nodes are thought to carry on."""
    loop = asyncio.get_running_loop()
    asked: asyncio.Future[bool] = loop.create_future()
    signals.on_stop(loop, lambda: _ask_to_stop(asked))
    return asked


def _ask_to_stop(asked: "asyncio.Future[bool]") -> None:
    if not asked.done():
        asked.set_result(True)


async def _unless_asked_to_stop(
    node: BrokerServer,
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


class _TextFormatter(logging.Formatter):
    """One line for each event: a traceback, or a client's line break, cannot pass for another."""

    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record))


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        import json

        moment = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(record.created))
        event = {
            "time": f"{moment}.{int(record.msecs):03d}Z",
            "level": record.levelname,
            "logger": record.name,
            "pid": record.process,
            "message": record.getMessage(),
        }
        if record.exc_info:
            event["traceback"] = self.formatException(record.exc_info)
        return json.dumps(event)


def formatter(log_format: str) -> logging.Formatter:
    return _JsonFormatter() if log_format == "json" else _TextFormatter(_LOG_LAYOUT)


def _log_to_standard_error(log_format: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(formatter(log_format))
    logging.basicConfig(handlers=[handler])
