"""kafka-python's own integration tests, from its source distribution, against one node."""

import fcntl
import sys
import tarfile
import tempfile
from importlib.metadata import version
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.support.processes import free_ports, run
from tests.support.programs import CACHE_DIR
from tests.support.security import ACLS_ON
from tests.support.server import Server

LEFT_OUT = {
    "test_sasl_integration.py": "it skips itself unless it has launched Kafka",
    "test_ssl_integration.py": "it launches a Kafka of its own",
}
# The suite skips this one itself, for every broker since 0.10.1.
SKIPPED = {"test_kafka_consumer_offsets_for_time_old"}
# The source distribution lacks these. `service` launches Kafka, which is not needed here.
MISSING_FILES = {
    "__init__.py": "",
    "service.py": "SpawnedService = None\nExternalService = lambda host, port: None\n",
}


@pytest.fixture(scope="module")
def source():
    """The unpacked source of the installed release."""
    release = version("kafka-python")
    target = CACHE_DIR / f"kafka_python-{release}"
    CACHE_DIR.mkdir(parents=True, exist_ok=True)
    with (CACHE_DIR / "kafka-python.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not target.exists():
            with tempfile.TemporaryDirectory(dir=CACHE_DIR) as scratch:
                download = ["download", "--no-deps", "--no-binary", "kafka-python", "-d", scratch]
                run([sys.executable, "-m", "pip", *download, f"kafka-python=={release}"])
                with tarfile.open(next(Path(scratch).glob("*.tar.gz"))) as archive:
                    archive.extractall(scratch, filter="data")
                unpacked = Path(scratch) / target.name
                for name, text in MISSING_FILES.items():
                    (unpacked / "test" / name).write_text(text)
                unpacked.rename(target)
    return target


@pytest.mark.parametrize(
    "part",
    [
        "admin",
        pytest.param("consumer", marks=pytest.mark.slow),
        pytest.param("producer", marks=pytest.mark.slow),
    ],
)
def test_its_integration_tests_pass(source, tmp_path, part):
    (port,) = free_ports(1)
    settings = {  # what the suite expects of the Kafka that it would start for itself
        **ACLS_ON,
        "allow.everyone.if.no.acl.found": True,
        "node.id": 0,
        "num.partitions": 4,
        "group.min.session.timeout.ms": 1000,
        "advertised.listeners": f"PLAINTEXT://127.0.0.1:{port}",
    }
    report = tmp_path / "report.xml"
    command = [sys.executable, "-m", "pytest", f"test/integration/test_{part}_integration.py"]
    command += ["-q", "--tb=short", "--show-capture=no", "-p", "no:cacheprovider"]
    command += [f"--junitxml={report}", *(f"--deselect=test/integration/{n}" for n in LEFT_OUT)]
    with Server(tmp_path, settings=settings, port=port) as server:
        env = {"KAFKA_VERSION": "4.4.0", "KAFKA_URI": f"tcp://{server.bootstrap_servers}"}
        env["KAFKA_ROOT"] = str(tmp_path)  # it only has to exist
        run(command, cwd=source, env=env, timeout=280)
    skipped = ElementTree.parse(report).findall(".//testcase[skipped]")
    assert {case.get("name") for case in skipped} <= SKIPPED


def test_no_part_of_the_suite_is_forgotten(source):
    files = {path.name for path in (source / "test" / "integration").glob("test_*.py")}
    run_here = {f"test_{part}_integration.py" for part in ("admin", "consumer", "producer")}
    assert files - LEFT_OUT.keys() == run_here
