"""The commands on all the flights, killed together with a leader."""

import contextlib
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from examples import flights as demo
from tests.support import flights
from tests.support.processes import Process
from tests.support.spark import command_line, places, tinybroker
from tests.support.spark_cluster import standalone
from tinybroker.client import groups
from tinybroker.client.session import ClientSession
from tinybroker.spark import Archived, Loaded

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]


@pytest.fixture(params=["local", "standalone"])
def master(java, request, tmp_path):
    if request.param == "local":
        yield "local[2]"
        return
    with standalone(tmp_path, workers=2) as url:
        yield url
    for worker in tmp_path.glob("worker-?"):
        assert any("Finished task" in log.read_text() for log in worker.glob("*/*/stderr"))


def test_killed_commands_lose_and_double_nothing(master, trio, tmp_path):
    address, directory = trio.bootstrap_servers, tmp_path / "archive"

    def kill_midway(arguments, midway):
        """With the command, the leader of a partition dies."""
        line = command_line(address, *arguments, master=master)
        with Process(line, tmp_path / "killed.log", env={"TMPDIR": str(tmp_path)}) as process:
            process.wait_for(midway, "the first commit", 600)
            leader = trio.leader("flights")
            leader.kill()
        return leader

    def finish(*arguments, **options):
        return tinybroker(address, *arguments, "--json", master=master, **options)

    def loading_has_begun():
        with ClientSession(address) as session:
            counts = [each.id for each in groups.list_groups(session) if "-rows-" in each.id]
            return any(groups.committed(session, each) for each in counts)

    loading = ["load", demo.flights_file(), "--topic=flights", "--partitions=6"]
    loading += ["--key=tailnum", "--timestamp=time_hour", "--null=NA"]
    dead = kill_midway(loading, loading_has_begun)
    loaded = Loaded(**json.loads(finish(*loading).stdout))
    assert loaded.written and loaded.skipped and loaded.written + loaded.skipped == flights.FLIGHTS
    dead.restart()
    trio.wait_until_healthy(timeout=300)

    def a_later_batch_is_being_written():
        with contextlib.suppress(FileNotFoundError):
            return any(directory.glob("*.parquet")) and any(directory.glob("_*/**/part-*"))

    archiving = ["archive", "flights", directory, "--batch-rows=120000"]
    kill_midway(archiving, a_later_batch_is_being_written)
    archived = Archived(**json.loads(finish(*archiving).stdout))
    assert archived.added and archived.total == flights.FLIGHTS
    directory = directory.rename(tmp_path / "moved")
    found = places(directory)
    assert len(found) == len(set(found)) == flights.FLIGHTS

    path = max(directory.glob("*.parquet"))
    table = pq.read_table(path)
    deleted, doubled, altered = table.slice(0, 3).to_pylist()
    changed = pa.Table.from_pylist([doubled, doubled, {**altered, "value": b"{}"}], table.schema)
    pq.write_table(pa.concat_tables([changed, table.slice(3)]), path)
    result = finish("audit", "flights", directory, check=False)
    assert result.returncode == 1, result.stderr
    report = json.loads(result.stdout)
    assert report["matched"] == flights.FLIGHTS - 3
    assert [tuple(each.values()) for each in report["findings"]] == [
        (kind, row["partition"], row["offset"], row["offset"], 1)
        for kind, row in {"missing": deleted, "duplicated": doubled, "different": altered}.items()
    ]

    query = "SELECT carrier, count(*), count(arr_delay), sum(arr_delay) FROM flights GROUP BY 1"
    rows = (json.loads(line).values() for line in finish("sql", query).stdout.splitlines())
    assert {carrier: tuple(figures) for carrier, *figures in rows} == flights.expected_delays()
