"""Starts Spark with the Kafka connector of its own version."""

import importlib.util
import os
import shutil
import sys
import warnings
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from tinybroker.errors import TinybrokerError
from tinybroker.spark.jars import Package, add_packages, note_fetched

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

# Spark's defaults are a 96-bit timestamp that other readers take for local time, and, before
# Spark 4, a refusal of old dates.
PARQUET_CONF = {
    "spark.sql.parquet.outputTimestampType": "TIMESTAMP_MICROS",
    "spark.sql.parquet.datetimeRebaseModeInWrite": "CORRECTED",
}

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
_LIBRARIES = (
    "pyspark",
    "pyarrow",
    "confluent_kafka",
    "clevercsv",
    "chardet",
    "dateutil",
    "openpyxl",
)


def check_installation() -> None:
    for library in _LIBRARIES:
        if importlib.util.find_spec(library) is None:
            raise TinybrokerError(
                f"{library} is not installed. It comes with tinybroker[spark]:"
                " in tinybroker's clone, pip install '.[spark]'"
            )
    if home := os.environ.get("JAVA_HOME"):
        if shutil.which("java", path=str(Path(home, "bin"))) is None:
            raise TinybrokerError(f"Spark needs Java, and JAVA_HOME ({home}) has no bin/java")
    elif shutil.which("java") is None:
        raise TinybrokerError("Spark needs Java 17 or later: install it, or set JAVA_HOME")
    if sys.platform == "win32":
        check_winutils()


def check_winutils() -> None:
    """Without these, Hadoop fails at its first local file, with a trace that names neither."""
    home = os.environ.get("HADOOP_HOME")
    if not home or not Path(home, "bin", "winutils.exe").is_file():
        lack = (
            f"HADOOP_HOME ({home}) has no bin\\winutils.exe" if home else "HADOOP_HOME is not set"
        )
    elif not any(Path(each, "hadoop.dll").is_file() for each in os.get_exec_path()):
        lack = "no folder of PATH has hadoop.dll"
    else:
        return
    raise TinybrokerError(
        f"On Windows, Spark needs Hadoop's winutils.exe and hadoop.dll, but {lack}. Put both in "
        "%HADOOP_HOME%\\bin and add that to PATH, or run the command in WSL"
    )


def start_session(
    master: str, conf: Mapping[str, str], packages: Collection[Package] = (Package.KAFKA,)
) -> "SparkSession":
    check_installation()
    from pyspark.sql import SparkSession

    local = master.partition("[")[0] == "local"
    settings = {**_DEFAULTS, **(_LOCAL_DEFAULTS if local else {}), **conf, "spark.master": master}
    if "spark.pyspark.python" in conf:
        os.environ["PYSPARK_PYTHON"] = conf["spark.pyspark.python"]
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    if Package.S3 in packages:
        settings.setdefault("spark.hadoop.fs.s3.impl", "org.apache.hadoop.fs.s3a.S3AFileSystem")
    filling = add_packages(settings, packages, local)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas")
        spark = SparkSession.builder.config(map=dict(settings)).getOrCreate()
    if filling is not None:
        note_fetched(filling)
    return spark


def join_session(conf: Mapping[str, str]) -> "SparkSession":
    """A session of its own on the Spark that runs, with the settings that a session can have."""
    from pyspark.sql import SparkSession

    spark = SparkSession.builder.getOrCreate().newSession()
    for name, value in {**_DEFAULTS, **conf}.items():
        if name.startswith("spark.sql."):
            spark.conf.set(name, value)
    return spark
