"""An archive in S3, written by a standalone cluster of two workers that keeps being killed."""

import json
import os
import random

import pyarrow.parquet as pq
import pytest
from pyarrow.fs import FileSelector

from tests.support.processes import Process
from tests.support.registry import avro, optional
from tests.support.spark import command_line, tinybroker

pytestmark = [pytest.mark.slow, pytest.mark.timeout(2400)]

ROWS, DAY_MS = 600, 86_400_000
# Whether a kill waits for a file to come into view, and at most how many changes follow. The first
# falls before any commit, the second among a batch's moves, and the third in a later batch.
MOMENTS = [(False, 12), (True, 1), (True, 12)]


@pytest.mark.kafka(topics={"t": {"partitions": 2, "config": {"retention.ms": -1}}})
def test_an_archive_that_is_killed_at_random_resumes_to_a_clean_audit(
    s3, two_workers, kafka_cluster, tmp_path
):
    """`TEST_SEED` chooses other moments. They are counted in changes to the bucket."""
    chance = random.Random(int(os.environ.get("TEST_SEED", "0")))
    address, url = kafka_cluster.bootstrap_servers, s3.new_url()
    root = url.removeprefix("s3a://")
    rows = [{"id": n, "at": 1 + n % 3 * DAY_MS} for n in range(ROWS)]
    first, second = avro("id", "at"), avro("id", "at", optional("more"))
    kafka_cluster.send("t", rows[: ROWS // 2], key="id", timestamp="at", schema=first)
    kafka_cluster.send("t", rows[ROWS // 2 :], key="id", timestamp="at", schema=second)
    archiving = ["archive", "t", url, "--decode", "--by-date", "--batch-rows=120", *s3.options()]

    def objects():
        listed = s3.files.get_file_info(FileSelector(root, recursive=True, allow_not_found=True))
        return frozenset(each.path for each in listed if each.is_file)

    def in_view(paths):
        return {path for path in paths if "/_tinybroker/" not in path}

    def archived_ids():
        paths = in_view(objects())
        tables = [pq.read_table(path, filesystem=s3.files, columns=["id"]) for path in paths]
        return sorted(each for table in tables for each in table["id"].to_pylist())

    for number, (after_a_move, most_changes) in enumerate(MOMENTS):
        line = command_line(address, *archiving, "--follow", "--interval=0", master=two_workers)
        before, seen, changes = in_view(objects()), set(), chance.randint(0, most_changes)

        def it_is_time(after_a_move=after_a_move, before=before, seen=seen, changes=changes):
            now = objects()
            if in_view(now) - before if after_a_move else now:
                seen.add(now)
            return len(seen) > changes or f"{ROWS} rows" in process.log

        with Process(line, tmp_path / "killed.log", env={"TMPDIR": str(tmp_path)}) as process:
            process.wait_for(it_is_time, f"the moment of kill {number}", 600)
        found = archived_ids()
        print(f"kill {number}: {len(found)} rows in view, of", *sorted(objects()), sep="\n  ")
        assert len(set(found)) == len(found)

    result = json.loads(tinybroker(address, *archiving, "--json", master=two_workers).stdout)
    assert result["added"] and (result["total"], result["errors"]) == (ROWS, 0)
    assert archived_ids() == list(range(ROWS))
    # As on a laptop, where the command has to find the jars.
    settings = [each for each in s3.options() if "extraClassPath" not in each]
    audit = tinybroker(address, "audit", "t", url, *settings)
    assert audit.stdout == f"ok: {ROWS} rows match\n"
