"""The console as a node serves it."""

from tinybroker.console.app import WebConsole
from tinybroker.console.sessions import NodeDirectory
from tinybroker.metadata.cache import MetadataCache
from tinybroker.ports.tasks import Tasks
from tinybroker.server.http.gateway import ConsoleHandler
from tinybroker.server.security.security import Security


def open_console(
    tasks: Tasks, metadata: MetadataCache, security: Security | None
) -> ConsoleHandler:
    def directory() -> NodeDirectory:
        brokers = sorted(metadata.image.brokers.values(), key=lambda b: b.id != metadata.node_id)
        addresses = {broker.id: broker.address for broker in brokers}
        return NodeDirectory(addresses, security.login_for if security else lambda _: None)

    return WebConsole(tasks, directory, lambda: metadata.broker_config().console_read_only).answer
