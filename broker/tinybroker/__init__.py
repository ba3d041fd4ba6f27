"""A Kafka-compatible broker. The names below are the public API; every submodule is internal."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tinybroker.client.client import Client as Client
    from tinybroker.client.client import Log as Log
    from tinybroker.client.client import connect as connect
    from tinybroker.client.reader import Record as Record
    from tinybroker.errors import ArgumentError as ArgumentError
    from tinybroker.errors import BrokerError as BrokerError
    from tinybroker.errors import CrashError as CrashError
    from tinybroker.errors import StartupError as StartupError
    from tinybroker.errors import TimedOutError as TimedOutError
    from tinybroker.errors import TinybrokerError as TinybrokerError
    from tinybroker.local.faults import Fault as Fault
    from tinybroker.local.faults import Request as Request
    from tinybroker.testing.cluster import Cluster as Cluster
    from tinybroker.testing.node import Node as Node

# Each name is imported on first use, so that starting a broker or pytest pays for none of them.
_MODULES = {
    "ArgumentError": "errors",
    "BrokerError": "errors",
    "Client": "client.client",
    "Cluster": "testing.cluster",
    "CrashError": "errors",
    "Fault": "local.faults",
    "Log": "client.client",
    "Node": "testing.node",
    "Record": "client.reader",
    "Request": "local.faults",
    "StartupError": "errors",
    "TimedOutError": "errors",
    "TinybrokerError": "errors",
    "connect": "client.client",
}

if not TYPE_CHECKING:  # a type checker that saw __getattr__ would accept any misspelt name
    __all__ = list(_MODULES)

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
