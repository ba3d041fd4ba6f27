"""Some tests of each kind, on the oldest PySpark that is supported."""

import sys

import pytest

from tests.support.processes import run
from tests.support.spark_cluster import pyspark_release

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]


def test_the_source_the_sink_and_the_pipeline_work_on_pyspark_3_5(java, request):
    env = pyspark_release("3.5.7")
    version = run([sys.executable, "-c", "import pyspark; print(pyspark.__version__)"], env=env)
    assert version.stdout.strip() == "3.5.7"
    chosen = ["a_job_sees", "read_committed_passes", "a_moved_archive", "damage_is", "topics_join"]
    chosen += ["keys_order_and", "a_data_frame_is"]
    command = [
        sys.executable,
        "-m",
        "pytest",
        "tests/unit/spark",
        "-m",
        "not slow",
        "-k",
        " or ".join(chosen),
    ]
    result = run(command, env=env, cwd=request.config.rootpath, timeout=1500)
    assert f"{len(chosen)} passed" in result.stdout
