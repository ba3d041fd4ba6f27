"""What the Docker image adds to its base, and how soon a new container takes a record.

The time is the median of nine, from `docker run` with no variables until a client on the host has
created a topic through the published port and had a record acknowledged.
"""

import statistics
import time
from collections.abc import Iterator

from benchmarks.run import OURS, Row, Run, at_most
from tests.support import docker
from tests.support.processes import free_ports
from tinybroker import connect

_STARTS = 9


def measure(run: Run) -> Iterator[Row]:
    if problem := docker.engine_problem():
        raise SystemExit(f"this suite needs a Docker engine: {problem}")
    docker.build_image()
    elapsed_ms = statistics.median(_start() for _ in range(run.scaled(_STARTS)))
    yield Row("`docker run` to first acknowledgement, ms", {OURS: elapsed_ms}, [at_most(1500)])
    yield Row("Added to the base image, MB", {OURS: _added_bytes() / 1e6}, [at_most(70)])


def _start() -> float:
    (port,) = free_ports(1)
    started = time.perf_counter()
    with (
        docker.container(f"--publish=127.0.0.1:{port}:9092"),
        connect(f"127.0.0.1:{port}") as client,
    ):
        client.log("first").append(b"record")
        return 1000 * (time.perf_counter() - started)


def _added_bytes() -> int:
    """The layers from our first, which is a label, on."""
    layers = docker.docker(
        "history", "--human=false", "--no-trunc", "--format={{.Size}} {{.CreatedBy}}", docker.IMAGE
    ).splitlines()
    first = next(index for index, layer in enumerate(layers) if docker.LABEL in layer)
    return sum(int(layer.split()[0]) for layer in layers[:first])
