"""Kafka's command-line tools, unmodified, in one JVM."""

import base64
import shlex
import subprocess
from pathlib import Path

from tests.support.programs import java_program

CLASSES = {
    "acls": "AclCommand",
    "broker-api-versions": "BrokerApiVersionsCommand",
    "cluster": "ClusterTool",
    "configs": "ConfigCommand",
    "console-consumer": "consumer.ConsoleConsumer",
    "console-producer": "ConsoleProducer",
    "console-share-consumer": "consumer.ConsoleShareConsumer",
    "consumer-groups": "consumer.group.ConsumerGroupCommand",
    "delete-records": "DeleteRecordsCommand",
    "features": "FeatureCommand",
    "get-offsets": "GetOffsetShell",
    "leader-election": "LeaderElectionCommand",
    "log-dirs": "LogDirsCommand",
    "metadata-quorum": "MetadataQuorumCommand",
    "reassign-partitions": "reassign.ReassignPartitionsCommand",
    "share-groups": "consumer.group.ShareGroupCommand",
    "topics": "TopicCommand",
    "transactions": "TransactionsCommand",
}


class Tools:
    def __init__(self, bootstrap_servers):
        self.bootstrap_servers = bootstrap_servers
        command = java_program(Path(__file__).with_name("ToolRunner.java"))
        self._jvm = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with self._jvm:
            self._jvm.kill()

    def __call__(self, command_line, *, stdin="", status=0):
        """Run "topics --list" as `kafka-topics.sh` would, and return what it printed.

        That is the standard output, and after a failure the errors too.
        """
        tool, *arguments = shlex.split(command_line)
        bootstrap = ["--bootstrap-server", self.bootstrap_servers]
        arguments = [*arguments, *bootstrap] if tool == "cluster" else [*bootstrap, *arguments]
        words = [f"org.apache.kafka.tools.{CLASSES[tool]}", stdin, *arguments]
        self._jvm.stdin.write(b" ".join(base64.b64encode(word.encode()) for word in words) + b"\n")
        self._jvm.stdin.flush()
        code, *streams = self._jvm.stdout.readline().rstrip(b"\n").split(b" ")
        output, errors = (base64.b64decode(stream).decode() for stream in streams)
        assert int(code) == status, f"{command_line} exited with {int(code)}\n{output}{errors}"
        return output + errors if status else output
