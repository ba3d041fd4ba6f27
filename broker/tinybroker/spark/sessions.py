"""Starts Spark with the Kafka connector of its own version."""

import importlib.util
import os
import shutil
import sys
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from tinybroker.errors import TinybrokerError

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

_DEFAULTS = {
    "spark.app.name": "tinybroker",
    "spark.sql.session.timeZone": "UTC",
    "spark.ui.showConsoleProgress": "false",
}
_LOCAL_DEFAULTS = {
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.ui.enabled": "false",
    "spark.sql.shuffle.partitions": str(2 * (os.cpu_count() or 1)),
}
_LIBRARIES = ("pyspark", "pyarrow", "confluent_kafka", "clevercsv", "chardet", "dateutil")
# The connector depends on Hadoop's client, 50 MB that Spark already has.
_ALREADY_IN_SPARK = "org.apache.hadoop:hadoop-client-api,org.apache.hadoop:hadoop-client-runtime"


def check_installation() -> None:
    for library in _LIBRARIES:
        if importlib.util.find_spec(library) is None:
            raise TinybrokerError(f"{library} is not installed; pip install 'tinybroker[spark]'")
    if home := os.environ.get("JAVA_HOME"):
        if shutil.which("java", path=str(Path(home, "bin"))) is None:
            raise TinybrokerError(f"Spark needs Java, and JAVA_HOME ({home}) has no bin/java")
    elif shutil.which("java") is None:
        raise TinybrokerError("Spark needs Java 17 or later: install it, or set JAVA_HOME")


def connector() -> str:
    """Its Maven coordinates."""
    from pyspark import __version__

    scala = "2.12" if __version__.startswith("3.") else "2.13"
    return f"org.apache.spark:spark-sql-kafka-0-10_{scala}:{__version__}"


def start_session(master: str, conf: Mapping[str, str]) -> "SparkSession":
    check_installation()
    from pyspark.sql import SparkSession

    local = master.partition("[")[0] == "local"
    settings = {**_DEFAULTS, **(_LOCAL_DEFAULTS if local else {}), **conf, "spark.master": master}
    if "spark.pyspark.python" in conf:
        os.environ["PYSPARK_PYTHON"] = conf["spark.pyspark.python"]
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    fetched = _add_connector(settings)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas")
        spark = SparkSession.builder.config(map=dict(settings)).getOrCreate()
    if fetched is not None and any(fetched.parent.glob("jars/*spark-sql-kafka*.jar")):
        fetched.touch()
    return spark


def _add_connector(settings: dict[str, str]) -> Path | None:
    """Ivy takes seconds to find what it already has, so its jars are named once it has them.

    Returns the file whose presence will say so, if Ivy is to fill our cache now.
    """
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tinybroker"
    ivy = cache / connector().partition(":")[2].replace(":", "-")
    fetched = ivy / "fetched"
    jars, packages = settings.get("spark.jars", ""), settings.get("spark.jars.packages", "")
    if "spark-sql-kafka" in jars + packages:
        return None
    if fetched.exists():
        own = [jar.as_uri() for jar in sorted(ivy.glob("jars/*.jar"))]
        settings["spark.jars"] = ",".join(filter(None, [jars, *own]))
        return None
    settings["spark.jars.packages"] = ",".join(filter(None, [packages, connector()]))
    if packages or "spark.jars.ivy" in settings:
        return None
    settings["spark.jars.ivy"] = str(ivy)
    settings.setdefault("spark.jars.excludes", _ALREADY_IN_SPARK)
    return fetched
