"""Compose projects with names and ports of their own, and a client on the host."""

import contextlib
import json
import uuid

from kafka import KafkaConsumer, KafkaProducer, TopicPartition
from testcontainers.compose import DockerCompose

from tests.support.docker import IMAGE, Container, docker
from tests.support.processes import free_ports, run
from tests.support.waiting import wait_until


class Project:
    def __init__(self, file, scratch):
        self.name = f"tinybroker-{uuid.uuid4().hex[:8]}"
        self.network = f"{self.name}_default"
        self.addresses = [f"127.0.0.1:{port}" for port in free_ports(3)]
        variables = scratch / "compose.env"
        ports = (f"PORT_{n}={at.split(':')[1]}\n" for n, at in enumerate(self.addresses, 1))
        variables.write_text(f"COMPOSE_PROJECT_NAME={self.name}\n{''.join(ports)}")
        self.compose = DockerCompose(file.parent, file.name, env_file=str(variables))

    def __call__(self, *arguments, **options):
        command = [*self.compose.docker_compose_command(), *arguments]
        return run(command, cwd=self.compose.context, **options).stdout

    def __getitem__(self, service):
        return self.containers(service)[0]

    def containers(self, service):
        return [Container(name) for name in self("ps", "--all", "--quiet", service).split()]

    def from_a_container(self, script, **options):
        command = ["run", "--rm", "-i", f"--network={self.network}", IMAGE, "sh", "-ec", script]
        return docker(*command, **options)


@contextlib.contextmanager
def started(file, scratch):
    project = Project(file, scratch)
    try:
        project.compose.start()
        yield project
    except BaseException:
        print(project("logs", "--no-color", "--tail=60"))
        raise
    finally:
        project("down", "--volumes", "--timeout=0")


def produce(servers, topic, values, **security):
    with contextlib.closing(KafkaProducer(bootstrap_servers=servers, **security)) as producer:
        for sent in [producer.send(topic, value) for value in values]:
            sent.get(60)


def consume(servers, topic, **security):
    """Every value, from every partition."""
    consumer = KafkaConsumer(bootstrap_servers=servers, auto_offset_reset="earliest", **security)
    with contextlib.closing(consumer):
        indexes = wait_until(lambda: consumer.partitions_for_topic(topic), f"topic {topic}")
        consumer.assign(partitions := [TopicPartition(topic, index) for index in indexes])
        ends, values = consumer.end_offsets(partitions), []

        def at_the_end():
            for records in consumer.poll(200).values():
                values.extend(record.value for record in records)
            return all(consumer.position(each) >= end for each, end in ends.items())

        wait_until(at_the_end, f"the end of {topic}")
        return values


def assert_round_trip(servers, topic="round-trip", **security):
    values = [b"%d" % number for number in range(20)]
    produce(servers, topic, values, **security)
    assert sorted(consume(servers, topic, **security)) == sorted(values)


def status(container):
    return json.loads(container.exec("tinybroker cluster status --json").stdout)


def wait_until_healthy(container, nodes):
    def healthy():
        result = container.exec("tinybroker cluster status --json --check", check=False)
        found = result.returncode == 0 and json.loads(result.stdout)
        return found and len(found["nodes"]) == nodes and found

    return wait_until(healthy, f"a healthy cluster of {nodes}")
