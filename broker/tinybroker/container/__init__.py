"""The programs of the Docker image. One script runs them all, by the name that it was called by."""

import os
import sys
from importlib import import_module

# Each is MODULE:ATTRIBUTE in this package, and is imported only when it runs.
NAMES = {
    "run": "start:run",
    "launch": "start:run",
    "kafka-server-start": "start:kafka_server_start",
    "tinybroker-health": "health:check",
    "tinybroker-pod": "kubernetes.commands:command",
    "kafka-topics": "scripts.topics:command",
    "kafka-console-producer": "scripts.console_producer:command",
    "kafka-console-consumer": "scripts.console_consumer:command",
    "kafka-consumer-groups": "scripts.consumer_groups:command",
    "kafka-configs": "scripts.configs:command",
    "kafka-acls": "scripts.acls:command",
    "curl": "scripts.web:curl",
    "wget": "scripts.web:wget",
    "kafka-broker-api-versions": "scripts.tools:api_versions",
    "kafka-cluster": "scripts.tools:cluster",
    "cub": "scripts.tools:cub",
    "nc": "scripts.tools:netcat",
    "kafka-storage": "scripts.tools:storage",
    "zookeeper-server-start": "scripts.tools:zookeeper",
}


def main() -> None:
    name = os.path.basename(sys.argv[0]).removesuffix(".sh")
    module, _, attribute = NAMES[name].partition(":")
    from tinybroker.errors import TinybrokerError

    try:
        getattr(import_module(f"{__name__}.{module}"), attribute)()
    except TinybrokerError as error:
        from tinybroker.local.terminal import warn

        warn(str(error))
        sys.exit(1)
