"""The Spark of `load`, `archive`, `audit` and `sql`, which starts only once it is needed."""

import contextlib
import functools
import logging
import os
import re
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tinybroker.errors import TinybrokerError
from tinybroker.local.terminal import pairs_option, printable
from tinybroker.spark.failures import cause
from tinybroker.spark.jars import Package
from tinybroker.spark.sessions import check_installation, start_session

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

GetSpark = Callable[[], "SparkSession"]

_STDERR = 2
_S3_URL = re.compile(r"\bs3a?://", re.IGNORECASE)
_JAVA_FAILURE = re.compile(r"^(?:Exception in thread \S+ |Error: |\s*(?=java\.lang\.))(.+)", re.M)


def with_spark(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options that choose a Spark, and pass the command `spark`, which returns it."""

    @click.option("--master", default="local[*]", show_default=True, help="Spark's master URL.")
    @pairs_option("--conf", help="A setting of Spark's.")
    @click.option("--verbose", is_flag=True, help="Show Spark's own log.")
    @functools.wraps(command)
    def run(master: str, conf: dict[str, str], verbose: bool, **options: Any) -> None:
        check_installation()
        with contextlib.ExitStack() as stack:
            if not verbose:
                stack.enter_context(warnings.catch_warnings(action="ignore"))

            @functools.cache
            def spark() -> "SparkSession":
                show_progress("starting Spark")
                scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
                settings = {"spark.sql.warehouse.dir": str(scratch / "warehouse"), **conf}
                packages = [Package.KAFKA]
                if _S3_URL.search(repr([conf, options])):  # also inside a query
                    packages.append(Package.S3)
                log = None if verbose else scratch / "spark.log"
                started = _start(master, settings, packages, log)
                stack.callback(_stop, started)
                return started

            command(spark=spark, **options)

    return run


def show_progress(text: str) -> None:
    click.echo(printable(text), err=True)


def _start(
    master: str, conf: dict[str, str], packages: list[Package], log: Path | None
) -> "SparkSession":
    try:
        with contextlib.nullcontext() if log is None else _stderr_to(log):
            spark = start_session(master, conf, packages)
    except Exception as error:
        said = _JAVA_FAILURE.findall(log.read_text(errors="replace")) if log else []
        died = "JAVA_GATEWAY_EXITED" in str(error)
        reason = said[-1] if said and died else error
        raise TinybrokerError(f"Spark did not start: {cause(reason)}; see --verbose") from error
    if log is not None:
        spark.sparkContext.setLogLevel("OFF")  # nobody would read it, and it has no bound
        logging.disable()  # PySpark logs each failed query in full before it raises
    return spark


def _stop(spark: "SparkSession") -> None:
    from py4j.protocol import Py4JError

    with contextlib.suppress(Py4JError, OSError):  # the JVM may be what failed
        spark.stop()


@contextlib.contextmanager
def _stderr_to(log: Path) -> Iterator[None]:
    """The JVM keeps the descriptor that it is started with."""
    sys.stderr.flush()
    saved = os.dup(_STDERR)
    try:
        with log.open("wb") as file:
            os.dup2(file.fileno(), _STDERR)
        yield
    finally:
        sys.stderr.flush()
        os.dup2(saved, _STDERR)
        os.close(saved)
