"""The one line that matters in a failure of Spark's, which may run to hundreds."""

import contextlib
import re
from collections.abc import Iterator

from tinybroker.errors import TinybrokerError
from tinybroker.spark.sessions import connector

_LINE_CHARS = 500
_PYTHON_ERROR = re.compile(r"Traceback \(most recent call last\):\n(?:[ \t].*\n)+(\w.*)")
_JAVA_ERROR = re.compile(r"^(?:Caused by)?: ([\w.$]+(?:Exception|Error)\b.*)", re.MULTILINE)
_WRAPPING = re.compile(
    r"\[STREAM_FAILED\].*?exception: |Job aborted due to stage failure.*?executor \w+\): "
    r"|\b(?:[a-z]\w*\.)+(?=[A-Z]\w+(?:Exception|Error)\b)| ?SQLSTATE: \w+"
)


def cause(failure: object) -> str:
    text = str(failure)
    found = _PYTHON_ERROR.findall(text) or _JAVA_ERROR.findall(text) or [text.strip()]
    line = _WRAPPING.sub("", found[-1].partition("\n")[0]).removeprefix("TinybrokerError: ")
    if "Failed to find data source: kafka" in line:
        return f"the session has no Kafka connector; set spark.jars.packages to {connector()}"
    if line.startswith("ModuleNotFoundError"):
        line += "; PYSPARK_PYTHON must name a Python that has tinybroker[spark], on every worker"
    return line[:_LINE_CHARS] or type(failure).__name__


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
