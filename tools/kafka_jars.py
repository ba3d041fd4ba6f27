"""Fetches the pinned Apache Kafka. `python -m tools.kafka_jars` prints where its jars are."""

import fcntl
import os
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

POM = Path(__file__).parent / "kafka" / "pom.xml"
KAFKA_VERSION = ElementTree.parse(POM).findtext("{*}properties/{*}kafka.version")

_TIMEOUT_SECONDS = 900


def kafka_jars() -> Path:
    """The directory of Kafka's jars, which Maven fills on first use. Safe to call concurrently."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tinybroker"
    jars = cache / f"kafka-{KAFKA_VERSION}"
    if not jars.is_dir():
        cache.mkdir(parents=True, exist_ok=True)
        with open(cache / "kafka.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not jars.is_dir():
                _download(jars)
    return jars


def _download(jars: Path) -> None:
    if shutil.which("mvn") is None:
        raise RuntimeError(f"fetching Kafka {KAFKA_VERSION} needs Maven: 'mvn' is not on the path")
    # The directory gets its name last, so an interrupted download is never taken for a whole one.
    partial = jars.with_name(f"{jars.name}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    command = ["mvn", "--batch-mode", "--quiet", "--file", str(POM)]
    command += ["dependency:copy-dependencies", f"-DoutputDirectory={partial}"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=_TIMEOUT_SECONDS)
    if result.returncode != 0:
        output = result.stdout + result.stderr
        raise RuntimeError(f"Maven could not fetch Kafka {KAFKA_VERSION}:\n{output}")
    partial.rename(jars)


if __name__ == "__main__":
    print(kafka_jars())
