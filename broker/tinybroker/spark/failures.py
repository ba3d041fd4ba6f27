"""The one line that matters in a failure of Spark's, which may run to hundreds."""

import contextlib
import re
from collections.abc import Iterator

from tinybroker.errors import TinybrokerError
from tinybroker.spark.jars import Package

_LINE_CHARS = 500
_MAX_CAUSES = 20
_PYTHON_ERROR = re.compile(r"Traceback \(most recent call last\):\n(?:[ \t].*\n)+(\w.*)")
_JAVA_ERROR = re.compile(r"^(?:Caused by)?: ([\w.$]+(?:Exception|Error)\b.*)", re.MULTILINE)
_WRAPPING = re.compile(
    r"\[STREAM_FAILED\].*?exception: |Job aborted due to stage failure.*?executor \w+\): "
    r"|\b(?:[a-z]\w*\.)+(?=[A-Z]\w+(?:Exception|Error)\b)| ?SQLSTATE: \w+"
)
_LACKING = {
    "Failed to find data source: kafka": ("Kafka connector", Package.KAFKA),
    "S3AFileSystem not found": ("S3 connector", Package.S3),
}


def cause(failure: object) -> str:
    text = f"{failure}{_java_causes(failure)}"
    found = [each for each in _PYTHON_ERROR.findall(text) if not each.startswith("py4j.")]
    found = found or _JAVA_ERROR.findall(text) or [text.strip()]
    line = _WRAPPING.sub("", found[-1].partition("\n")[0]).removeprefix("TinybrokerError: ")
    for sign, (name, package) in _LACKING.items():
        if sign in text:
            return f"the session has no {name}; add {package.coordinates} to spark.jars.packages"
    if line.startswith("ModuleNotFoundError"):
        line += "; PYSPARK_PYTHON must name a Python that has tinybroker[spark], on every worker"
    return line[:_LINE_CHARS] or type(failure).__name__


def _java_causes(failure: object) -> str:
    """PySpark prints only the outermost, such as "Task failed while writing rows"."""
    lines: list[str] = []
    with contextlib.suppress(Exception):  # the JVM may be gone
        thrown = getattr(failure, "_origin", None)
        while thrown and (thrown := thrown.getCause()) and len(lines) < _MAX_CAUSES:
            lines.append(f"\nCaused by: {thrown.toString()}")
    return "".join(lines)


@contextlib.contextmanager
def one_line(what: str) -> Iterator[None]:
    """`what` completes "could not"."""
    from py4j.protocol import Py4JError
    from pyspark.errors import PySparkException

    try:
        yield
    except TinybrokerError:
        raise
    except (Py4JError, PySparkException, OSError) as error:
        raise TinybrokerError(f"could not {what}: {cause(error)}") from error
