"""The jars that PySpark comes without: fetched once by Ivy, in the version that matches it."""

import os
import subprocess
import sys
from collections.abc import Collection
from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tinybroker.errors import TinybrokerError

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

_FETCHED = "fetched"
_FETCH = (
    "import sys; from tinybroker.spark import jars, sessions;"
    "sessions.start_session('local[1]', {}, [jars.Package[n] for n in sys.argv[1:]]).stop()"
)
# The packages depend on Hadoop's client, 50 MB that Spark already has.
_ALREADY_IN_SPARK = "org.apache.hadoop:hadoop-client-api,org.apache.hadoop:hadoop-client-runtime"
_NAMING_JARS = ("spark.jars", "spark.jars.packages", "spark.driver.extraClassPath")


class Package(Enum):
    """Its artifact, and a class by which a JVM is known to have it."""

    KAFKA = "spark-sql-kafka-0-10", "org/apache/spark/sql/kafka010/KafkaSourceProvider.class"
    AVRO = "spark-avro", "org/apache/spark/sql/avro/AvroFileFormat.class"
    S3 = "hadoop-aws", "org/apache/hadoop/fs/s3a/S3AFileSystem.class"

    def __init__(self, artifact: str, resource: str) -> None:
        self.artifact, self.resource = artifact, resource

    @property
    def coordinates(self) -> str:
        from pyspark import __version__

        if self is not Package.S3:
            scala = "2.12" if __version__.startswith("3.") else "2.13"
            return f"org.apache.spark:{self.artifact}_{scala}:{__version__}"
        found = _sparks_own("hadoop-client-api-")
        version = found[0].stem.removeprefix("hadoop-client-api-") if found else "HADOOP_VERSION"
        return f"org.apache.hadoop:{self.artifact}:{version}"


def add_packages(settings: dict[str, str], wanted: Collection[Package], local: bool) -> Path | None:
    """Name in `settings` the packages that neither they nor Spark's installation have.

    Ivy takes seconds to find what it already has, so its jars are named once it has them.
    Returns the cache for `note_fetched`, if Ivy is to fill it now.
    """
    named = " ".join(settings.get(name, "") for name in _NAMING_JARS)
    lacking = [p for p in wanted if p.artifact not in named and not _sparks_own(p.artifact)]
    if not lacking:
        return None
    if jars := cached_jars(lacking):
        if local and Package.S3 in lacking:  # Spark would copy all of `spark.jars` at each start
            _append(settings, "spark.driver.extraClassPath", [*map(str, jars)], os.pathsep)
        else:
            _append(settings, "spark.jars", [jar.as_uri() for jar in jars])
        return None
    users_ivy = settings.get("spark.jars.packages") or "spark.jars.ivy" in settings
    _append(settings, "spark.jars.packages", [each.coordinates for each in lacking])
    if users_ivy:
        return None
    settings["spark.jars.ivy"] = str(_cache(lacking))
    settings.setdefault("spark.jars.excludes", _ALREADY_IN_SPARK)
    return _cache(lacking)


def note_fetched(cache: Path) -> None:
    """A JVM that ran already has fetched nothing."""
    if any(cache.glob("jars/*.jar")):
        (cache / _FETCHED).touch()


def cached_jars(packages: Collection[Package]) -> list[Path]:
    """None until Ivy has fetched them all, together or each alone."""
    for caches in ([_cache(packages)], [_cache([each]) for each in packages]):
        if all((cache / _FETCHED).exists() for cache in caches):
            return [jar for cache in caches for jar in sorted(cache.glob("jars/*.jar"))]
    return []


def fetched_jars(packages: Collection[Package]) -> list[Path]:
    """Only a JVM that is starting fetches packages, so another process has to."""
    if not cached_jars(packages):
        command = [sys.executable, "-c", _FETCH, *(each.name for each in packages)]
        done = subprocess.run(command, capture_output=True, text=True)
        if not cached_jars(packages):
            said = (done.stderr.strip().splitlines() or ["it left no jars"])[-1]
            names = " and ".join(each.coordinates for each in packages)
            raise TinybrokerError(f"Spark was started without {names}, and fetching failed: {said}")
    return cached_jars(packages)


def load_packages(spark: "SparkSession", packages: Collection[Package]) -> None:
    """Give packages to a JVM that was started without them, and so ignores `spark.jars`."""
    jvm: Any = spark._jvm
    # spark-submit's loader, which each of the driver's threads has or descends from.
    loader = jvm.java.lang.Thread.currentThread().getContextClassLoader()
    if lacking := [each for each in packages if loader.getResource(each.resource) is None]:
        for jar in fetched_jars(lacking):
            loader.addURL(jvm.java.net.URL(jar.as_uri()))
    # The executors of each new context need the jars too, unless they are the project's own.
    ours = _cache_root().as_uri().removeprefix("file://")
    for url in loader.getURLs():
        if ours in url.toString():
            spark._jsc.addJar(url.toString())


def _append(settings: dict[str, str], name: str, items: list[str], separator: str = ",") -> None:
    settings[name] = separator.join(filter(None, [settings.get(name), *items]))


def _sparks_own(prefix: str) -> list[Path]:
    import pyspark

    home = Path(os.environ.get("SPARK_HOME") or pyspark.__path__[0])
    return sorted(home.glob(f"jars/{prefix}*.jar"))


def _cache_root() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tinybroker"


def _cache(packages: Collection[Package]) -> Path:
    names = sorted(each.coordinates.partition(":")[2].replace(":", "-") for each in packages)
    return _cache_root() / "_".join(names)
