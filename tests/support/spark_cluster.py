"""A standalone Spark cluster from the pip package, and other releases of that package."""

import contextlib
import shutil
import sys
from pathlib import Path

from tests.support.processes import Process, free_ports, run
from tests.support.programs import CACHE_DIR

_QUICK = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"


@contextlib.contextmanager
def standalone(directory, workers):
    """Yields the master's URL. Each worker has one core, and its files in `worker-N`."""
    import pyspark

    home = Path(pyspark.__file__).parent
    port, *web_ports = free_ports(2 + workers)
    url = f"spark://127.0.0.1:{port}"
    env = {
        "SPARK_HOME": str(home),
        "SPARK_LOCAL_IP": "127.0.0.1",
        "PYSPARK_PYTHON": sys.executable,
        "SPARK_DAEMON_JAVA_OPTS": f"-Dspark.master.rest.enabled=false {_QUICK}",
    }
    with contextlib.ExitStack() as stack:

        def start(kind, name, *arguments):
            main_class = f"org.apache.spark.deploy.{kind.lower()}.{kind}"
            command = ["bash", home / "bin" / "spark-class", main_class, "--host", "127.0.0.1"]
            command += ["--webui-port", web_ports.pop(), *arguments]
            return stack.enter_context(Process(command, directory / f"{name}.log", env=env))

        master = start("Master", "master", "--port", port)
        master.wait_for(lambda: "ALIVE" in master.log, "the master", 180)
        for name in (f"worker-{number}" for number in range(workers)):
            start(
                "Worker", name, "--cores", 1, "--memory", "1g", "--work-dir", directory / name, url
            )
        master.wait_for(lambda: master.log.count("Registering worker") >= workers, "workers", 180)
        yield url


def pyspark_release(version):
    """The environment in which this release hides the installed one. It is fetched once."""
    target = CACHE_DIR / f"pyspark-{version}"
    if not target.exists():
        partial = target.with_name(f"{target.name}.partial")
        shutil.rmtree(partial, ignore_errors=True)
        install = [sys.executable, "-m", "uv", "pip", "install", "--python", sys.executable]
        run([*install, "--target", partial, f"pyspark=={version}"], timeout=900)
        partial.rename(target)
    return {"PYTHONPATH": str(target), "SPARK_HOME": str(target / "pyspark")}
