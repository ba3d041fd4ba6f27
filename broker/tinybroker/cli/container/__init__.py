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
    "kafka-topics": "kafka_topics:command",
    "kafka-broker-api-versions": "probes:api_versions",
    "kafka-cluster": "probes:cluster",
    "cub": "probes:cub",
    "nc": "probes:netcat",
    "kafka-storage": "needless:storage",
    "zookeeper-server-start": "needless:zookeeper",
}


def main() -> None:
    name = os.path.basename(sys.argv[0]).removesuffix(".sh")
    module, _, attribute = NAMES[name].partition(":")
    from tinybroker.errors import TinybrokerError

    try:
        getattr(import_module(f"{__name__}.{module}"), attribute)()
    except TinybrokerError as error:
        from tinybroker.cli.output import warn

        warn(str(error))
        sys.exit(1)
