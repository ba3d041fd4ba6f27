"""The order in which a node that has its process to itself loads its modules.

First comes what it needs to listen, and to answer other nodes. Then `load_for_start` adds what it
needs for a first record, while a new founder waits.
"""

from importlib import import_module

from tinybroker.lazy import without_collections

_FOR_START = (
    "node.components",
    "node.membership.contents",
    "apis.handshake.api_versions",
    "apis.discovery.metadata",
    "apis.admin.create_topics",
    "apis.produce.produce",
)


def load_for_start() -> None:
    with without_collections():
        for module in _FOR_START:
            import_module(f"tinybroker.server.{module}")
