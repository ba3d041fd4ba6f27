import uuid

import pytest

from tests.support.s3 import S3Server
from tests.support.spark_cluster import standalone
from tests.support.toolchains import require
from tinybroker import Cluster


@pytest.fixture(scope="session")
def java():
    require("java")


@pytest.fixture
def spark(java, kafka_spark):
    return kafka_spark


@pytest.fixture
def where(kafka_cluster):
    return {"bootstrap_servers": kafka_cluster.bootstrap_servers}


@pytest.fixture
def trio():
    with Cluster(nodes=3, processes=True) as cluster:
        yield cluster


@pytest.fixture
def remote(spark, tmp_path):
    """The URL of `tmp_path / "remote"` on a Hadoop file system that is not the local one."""
    table = f"t{uuid.uuid4().hex}"
    (tmp_path / "remote").mkdir()
    link = f"fs.viewfs.mounttable.{table}.link./data"
    spark._jsc.hadoopConfiguration().set(link, (tmp_path / "remote").as_uri())
    return f"viewfs://{table}/data"


@pytest.fixture(scope="session")
def s3(java, tmp_path_factory):
    """Only for slow tests, since Hadoop's S3 client is a download of 700 MB."""
    with S3Server(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture(scope="module")
def two_workers(java, tmp_path_factory):
    """The master's URL of a standalone cluster."""
    with standalone(tmp_path_factory.mktemp("standalone"), workers=2) as url:
        yield url
