"""What the schema registry's calls cost a node, beside many schemas."""

import json
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from http.client import HTTPConnection
from random import Random

import psutil

from benchmarks.peers import Peer, cpu_seconds, prepare, running
from benchmarks.run import OURS, Row, Run, at_most

_SCHEMAS = 10_000
_LOOK_UPS = 5000
_FIELDS = 10


def measure(run: Run) -> Iterator[Row]:
    count, random = run.scaled(_SCHEMAS), Random(0)
    look_ups = [
        (f"/schemas/ids/{random.randint(1, count)}", None) for _ in range(run.scaled(_LOOK_UPS))
    ]
    with running(prepare(run, OURS)) as (peer,):
        idle_mb = peer.resident_mb()
        started = time.perf_counter()
        _cost_ms(peer, [_registration(0)])
        yield Row("The first registration, ms", {OURS: 1000 * (time.perf_counter() - started)})
        cost_ms = _cost_ms(peer, [_registration(n) for n in range(1, count)])
        yield Row("A registration, ms of CPU", {OURS: cost_ms})
        title = f"A look-up by id beside {count:,} schemas, ms of CPU"
        yield Row(title, {OURS: _cost_ms(peer, look_ups)}, [at_most(1)])
        yield Row("Listing all subjects, ms of CPU", {OURS: _cost_ms(peer, [("/subjects", None)])})
        yield Row("The node's growth, MB", {OURS: peer.resident_mb() - idle_mb})
        checkers_mb = sum(each.memory_info().rss for each in _children(peer)) / 1e6
        yield Row("The process that checks schemas, MB", {OURS: checkers_mb})


def _registration(number: int) -> tuple[str, str]:
    fields = [{"name": f"field{n}", "type": "long"} for n in range(_FIELDS)]
    schema = {"type": "record", "name": f"Record{number}", "fields": fields}
    return f"/subjects/topic{number}-value/versions", json.dumps({"schema": json.dumps(schema)})


def _cost_ms(peer: Peer, calls: Sequence[tuple[str, str | None]]) -> float:
    """Of each, on one connection. The node's children count."""

    def used_s() -> float:
        return peer.cpu_seconds() + sum(cpu_seconds(each.pid) for each in _children(peer))

    before_s = used_s()
    with closing(HTTPConnection(peer.addresses[0], timeout=60)) as connection:
        for path, body in calls:
            connection.request("GET" if body is None else "POST", path, body and body.encode())
            response = connection.getresponse()
            if (answer := response.read()) and response.status != 200:
                raise RuntimeError(f"{path} was refused: {answer!r}")
    return 1000 * (used_s() - before_s) / len(calls)


def _children(peer: Peer) -> list[psutil.Process]:
    return [child for each in peer.processes for child in psutil.Process(each.pid).children()]
