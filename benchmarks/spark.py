"""The same Spark code against each broker, and `load` and `archive` at two sizes.

One local session writes the flights to both brokers with Spark's sink, and then uses them in turn
on the source's default options; a figure is a median. A small micro-batch is one new record.
The session is that of the test kit.

The commands run as a user runs them, start of Spark included, on the flights and on ten copies of
them in one file. Their driver is the Python process and its JVM, which has a heap of 512 MB and
also holds the executor; its memory is the peak of the two together.
"""

import contextlib
import itertools
import statistics
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import psutil
from pyspark.sql import SparkSession

from benchmarks.peers import Peer, Tinybroker, prepare, running
from benchmarks.run import KAFKA, KFAKE, Row, Run, at_most
from tests.support import flights
from tests.support.processes import Process
from tinybroker import connect
from tinybroker.spark.kit import small_session

_ONCE, _TENFOLD = "the flights", "ten times the flights"
_READS = 9
_MICRO_BATCHES = 25
_PARTITIONS = 4
_SAMPLE_EVERY_S = 0.1


def measure(run: Run) -> Iterator[Row]:
    whole = Path(flights.extract_csv(run.directory))
    rows = run.scaled(flights.FLIGHTS)
    once, tenfold = (_copies(whole, rows, copies) for copies in (1, 10))
    with running(*(prepare(run, name) for name in run.peers if name != KFAKE)) as peers:
        spark = small_session()
        try:
            yield Row(
                "Read the flights, s", _reads(run, spark, peers, once, rows), [at_most(1, KAFKA)]
            )
            batches = {peer.name: _micro_batch_ms(run, spark, peer) for peer in peers}
            yield Row("A small micro-batch, ms", batches, [at_most(0.5, KAFKA)])
        finally:
            spark.stop()
    with running(Tinybroker(run.new_directory())) as (peer,):
        costs = {_ONCE: _commands(run, peer, once), _TENFOLD: _commands(run, peer, tenfold)}
    for command in ("load", "archive"):
        seconds = {size: cost[command][0] for size, cost in costs.items()}
        yield Row(f"`{command}`, s", seconds, [at_most(12, _ONCE)], _TENFOLD)
        memory = {size: cost[command][1] for size, cost in costs.items()}
        yield Row(f"`{command}`, driver's memory, MB", memory, [at_most(1.25, _ONCE)], _TENFOLD)


def _copies(whole: Path, rows: int, copies: int) -> Path:
    path = whole.with_name(f"flights-{copies}.csv")
    with whole.open() as source, path.open("w") as target:
        header, *lines = itertools.islice(source, 1 + rows)
        target.writelines([header, *lines * copies])
    return path


def _reads(
    run: Run, spark: SparkSession, peers: Sequence[Peer], path: Path, rows: int
) -> dict[str, float]:
    def read(peer: Peer) -> float:
        source = spark.read.format("kafka").option("kafka.bootstrap.servers", peer.addresses[0])
        started = time.perf_counter()
        if (count := source.load(subscribe="flights").count()) != rows:
            raise SystemExit(f"{peer.name} gave {count} rows, not {rows}")
        return time.perf_counter() - started

    for peer in peers:
        with connect(peer.addresses[0]) as client:
            client.create_topic("flights", partitions=_PARTITIONS)
        flights.write_with_sink(spark, path, peer.addresses[0], "flights")
        read(peer)
    rounds = [[read(peer) for peer in peers] for _ in range(run.scaled(_READS))]
    return {
        peer.name: statistics.median(each[at] for each in rounds) for at, peer in enumerate(peers)
    }


def _micro_batch_ms(run: Run, spark: SparkSession, peer: Peer) -> float:
    """As Spark itself reports it."""
    with connect(peer.addresses[0]) as client:
        client.create_topic("small", partitions=1)
        source = spark.readStream.format("kafka").option(
            "kafka.bootstrap.servers", peer.addresses[0]
        )
        records = source.load(subscribe="small", startingOffsets="earliest")
        query = records.writeStream.format("noop").start(
            checkpointLocation=str(run.new_directory())
        )
        for _ in range(3 + run.scaled(_MICRO_BATCHES)):
            client.log("small").append(b"{}")
            query.processAllAvailable()
        query.stop()
    batches = [each for each in query.recentProgress if each["numInputRows"]][3:]
    return float(statistics.median(each["durationMs"]["triggerExecution"] for each in batches))


def _commands(run: Run, peer: Peer, path: Path) -> dict[str, tuple[float, float]]:
    """The seconds and the megabytes of each."""
    columns = ["--key=tailnum", "--timestamp=time_hour", "--null=NA"]
    arguments = {
        "load": [str(path), f"--topic={path.stem}", f"--partitions={_PARTITIONS}", *columns],
        "archive": [path.stem, str(run.new_directory())],
    }
    shared = [f"--bootstrap={peer.addresses[0]}", "--conf=spark.driver.memory=512m"]
    return {
        name: _cost([sys.executable, "-m", "tinybroker", name, *own, *shared], run.new_directory())
        for name, own in arguments.items()
    }


def _cost(command: Sequence[str], directory: Path) -> tuple[float, float]:
    started = time.perf_counter()
    peak = 0
    with Process(command, directory / "log") as process:
        python = psutil.Process(process.pid)
        while process.running:
            with contextlib.suppress(psutil.NoSuchProcess):
                peak = max(peak, sum(p.memory_info().rss for p in (python, *python.children())))
            time.sleep(_SAMPLE_EVERY_S)
        if process.wait() != 0:
            raise SystemExit(process.log)
    return time.perf_counter() - started, peak / 1e6
