"""A load from S3, on a standalone cluster of two workers that keeps being killed."""

import json
import os
import random

import pytest

from tests.support.processes import Process
from tests.support.spark import assert_once_and_in_order, command_line, numbered, tinybroker
from tinybroker.client import topics
from tinybroker.client.session import ClientSession

pytestmark = [pytest.mark.slow, pytest.mark.timeout(2400)]

ROWS, KILLS = 240_000, 2


@pytest.mark.kafka(topics={"t": 2})
def test_a_load_that_is_killed_at_random_writes_each_row_once(
    s3, two_workers, kafka_cluster, tmp_path
):
    """`TEST_SEED` chooses other moments. They are counted in records, committed or not."""
    chance = random.Random(int(os.environ.get("TEST_SEED", "0")))
    address, url = kafka_cluster.bootstrap_servers, s3.new_url()
    header, *lines = numbered(tmp_path / "rows.csv", ROWS).read_bytes().splitlines(keepends=True)
    for number, start in enumerate(range(0, ROWS, ROWS // 3)):
        s3.put(f"{url}/{number}.csv", b"".join([header, *lines[start : start + ROWS // 3]]))
    loading = ["load", url, "--topic=t", "--key=k", f"--staging={s3.new_url()}", *s3.options()]

    with ClientSession(address) as session:

        def appended():
            return sum(topics.offsets(session, "t", topics.LATEST, committed=False).values())

        for number in range(KILLS):
            moment = appended() + chance.randint(1, ROWS // KILLS)
            line = command_line(address, *loading, master=two_workers)
            with Process(line, tmp_path / "killed.log", env={"TMPDIR": str(tmp_path)}) as process:
                process.wait_for(
                    lambda at=moment: appended() >= at or " rows into " in process.log,
                    f"the moment of kill {number}",
                    600,
                )
            print(f"kill {number}: meant at {moment}, and {appended()} were appended")

    result = json.loads(tinybroker(address, *loading, "--json", master=two_workers).stdout)
    print(result)
    assert result["written"] + result["skipped"] == ROWS
    assert_once_and_in_order(kafka_cluster.records("t"), ROWS, 2)
