"""Commands that run Kafka's tools and the tests' own Java, Go and Node programs.

A program is built once, into a cache directory named after a digest of its sources.
"""

import fcntl
import functools
import hashlib
import shutil
from pathlib import Path

from tests.support.processes import run
from tests.support.toolchains import require
from tools.kafka_jars import kafka_jars

CACHE_DIR = Path.home() / ".cache" / "tinybroker" / "programs"
BUILD_TIMEOUT_S = 280

# A short-lived JVM starts about twice as fast without the optimising compiler and G1.
QUICK_JVM_FLAGS = ("-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData", "-Xmx512m")


def java_command(main_class, *, jvm_flags=QUICK_JVM_FLAGS, classes=None):
    """The command that runs a class with Kafka's jars, and `classes`, on its path."""
    require("java")
    path = _kafka_classpath() + (f":{classes}" if classes else "")
    return ["java", *jvm_flags, "-cp", path, main_class]


def kafka_tool(name, *arguments, **options):
    """Run a class under `org.apache.kafka.tools`, or one named in full. Options are `run`'s."""
    main_class = name if name.startswith(("org.", "kafka.")) else f"org.apache.kafka.tools.{name}"
    return run([*java_command(main_class), *arguments], **options)


def java_program(source):
    """The command that runs a Java file, whose class is in the default package."""
    require("java")
    source = Path(source)

    def build(target):
        command = ["javac", "-proc:none", "-cp", _kafka_classpath(), "-d", target, source]
        run(command, timeout=BUILD_TIMEOUT_S)

    return java_command(source.stem, classes=_built(source.stem, [source], build))


def go_program(module_dir, package="."):
    """The command that runs a main package of the Go module in `module_dir`."""
    require("go")
    module_dir = Path(module_dir)
    sources = [module_dir / "go.mod", module_dir / "go.sum", *module_dir.rglob("*.go")]

    def build(target):
        command = ["go", "build", "-buildvcs=false", "-o", target / "main", f"./{package}"]
        run(command, cwd=module_dir, env={"CGO_ENABLED": "0"}, timeout=BUILD_TIMEOUT_S)

    name = (module_dir / package).name
    return [str(_built(name, sources, build) / "main")]


def node_program(script):
    """The command that runs a script, with the packages of the lock file beside it."""
    require("node")
    script = Path(script)
    sources = [script, script.with_name("package.json"), script.with_name("package-lock.json")]

    def build(target):
        for source in sources:
            shutil.copy(source, target)
        run(["npm", "ci", "--ignore-scripts"], cwd=target, timeout=BUILD_TIMEOUT_S)

    return ["node", str(_built(script.stem, sources, build) / script.name)]


@functools.cache
def _kafka_classpath():
    return f"{kafka_jars()}/*"


def _built(name, sources, build):
    digest = hashlib.sha256()
    for source in sorted(sources):
        digest.update(source.read_bytes())
    target = CACHE_DIR / f"{name}-{digest.hexdigest()[:16]}"
    target.mkdir(parents=True, exist_ok=True)
    with (target / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # pytest-xdist's workers share the cache
        if not (target / "built").exists():
            build(target)
            (target / "built").touch()
    return target
