"""The ways to install tinybroker, each into a new environment, and run outside the checkout."""

import shutil
import site
import sys
import zipfile
from pathlib import Path

import pytest

from tests.support.processes import run
from tests.support.toolchains import require

ROOT = Path(__file__).parents[2]
NO_COMPILER = {"CC": "/no/such/compiler"}
TIMEOUT_S = 280
UV = (sys.executable, "-m", "uv")

APPEND_AND_READ = """
from tinybroker import Cluster
with Cluster() as cluster:
    cluster.create_topic("orders")
    log = cluster.log("orders")
    log.append(b"installed")
    print(log.latest().value.decode())
"""

# The checkout comes last, for `tests.support` alone: it has no package at its top level.
RECORD_TESTS = """
import sys
sys.path += sys.argv[2:]
import pytest
from tinybroker_protocol import records
assert records.COMPILED and records.__file__.startswith(sys.prefix), records.__file__
sys.exit(pytest.main(["--quiet", "-p", "no:cacheprovider", sys.argv[1]]))
"""

# Compiled code checks its annotations at run time, which the source does not.
SIMULATOR = """
import runpy, sys
sys.path += sys.argv[1:]
from tinybroker.server.network import connection
assert not connection.__file__.endswith(".py"), connection.__file__
sys.argv[1:] = ["--seeds", "0:5"]
runpy.run_module("tests.simulation", run_name="__main__")
"""


class Environment:
    """A virtual environment that starts empty."""

    def __init__(self, directory):
        self.directory = directory
        run([sys.executable, "-m", "venv", "--without-pip", directory])

    def install_wheel(self, wheel):
        python = self.directory / "bin" / "python"
        run([*UV, "pip", "install", "--python", python, wheel], timeout=TIMEOUT_S)

    def pip_install(self, *arguments, **variables):
        """With pip itself, which is slower than uv but is what the README tells users to run."""
        self.run("python", "-m", "ensurepip")
        self.run("python", "-m", "pip", "install", "--no-compile", *arguments, **variables)

    def run(self, program, *arguments, **variables):
        command = [self.directory / "bin" / program, *arguments]
        variables = {"PYTHONPATH": "", "TINYBROKER_PURE_PYTHON": "", **variables}
        return run(command, env=variables, cwd=self.directory, timeout=TIMEOUT_S).stdout

    def assert_works(self, flavour, **variables):
        assert self.run("tinybroker", "--version", **variables).endswith(f"({flavour})\n")
        assert self.run("python", "-c", APPEND_AND_READ, **variables) == "installed\n"


@pytest.fixture
def environment(tmp_path):
    return Environment(tmp_path / "environment")


@pytest.fixture
def source(tmp_path):
    """A copy of the project, so that no build leaves anything in the checkout."""
    target = tmp_path / "source"
    leftovers = shutil.ignore_patterns("__pycache__", "*.egg-info", ".*")
    for name in ("broker", "protocol"):
        shutil.copytree(ROOT / name, target / name, ignore=leftovers)
    for name in ("pyproject.toml", "setup.py", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, target)
    return target


def build_wheel(source, **variables):
    """Build the sdist and then the wheel from it, as a release does."""
    variables = {"TINYBROKER_PURE_PYTHON": "", **variables}
    run([*UV, "build", "--python", sys.executable, source], env=variables, timeout=TIMEOUT_S)
    (wheel,) = (source / "dist").glob("*.whl")
    return wheel


def git_url(source):
    require("git")
    git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for arguments in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--message=Test"]):
        run([*git, *arguments])
    return f"git+{source.as_uri()}"


def test_a_wheel_is_compiled_and_passes_the_record_tests_and_the_simulator(source, environment):
    require("cc")
    environment.install_wheel(build_wheel(source))
    tests = ROOT / "tests" / "unit" / "protocol" / "records"
    environment.run("python", "-c", RECORD_TESTS, tests, *site.getsitepackages(), ROOT)
    assert "5 seeds, 0 failed" in environment.run(
        "python", "-c", SIMULATOR, *site.getsitepackages(), ROOT
    )
    environment.assert_works("compiled")
    environment.assert_works("pure Python", TINYBROKER_PURE_PYTHON="1")

    for extension in environment.directory.rglob("tinybroker*/**/*.so"):
        extension.unlink()  # it is a hard link, shared with uv's cache and other environments
        extension.write_bytes(b"built for another machine")
    environment.assert_works("pure Python")


@pytest.mark.slow
def test_a_wheel_built_without_a_compiler_is_pure_python(source, environment):
    environment.install_wheel(build_wheel(source, **NO_COMPILER))
    environment.assert_works("pure Python")


@pytest.mark.slow
def test_the_switch_builds_a_wheel_for_any_platform_and_it_has_the_console(source):
    wheel = build_wheel(source, TINYBROKER_PURE_PYTHON="1")
    assert wheel.name.endswith("-py3-none-any.whl")
    files = (ROOT / "broker" / "tinybroker" / "console" / "static").rglob("*.*")
    wanted = {each.relative_to(ROOT / "broker").as_posix() for each in files}
    with zipfile.ZipFile(wheel) as archive:
        assert wanted and wanted <= set(archive.namelist())


@pytest.mark.slow
@pytest.mark.parametrize(("variables", "flavour"), [({}, "compiled"), (NO_COMPILER, "pure Python")])
def test_pip_installs_from_a_git_repository(source, environment, variables, flavour):
    if flavour == "compiled":
        require("cc")
    environment.pip_install(git_url(source), **variables)
    environment.assert_works(flavour)


@pytest.mark.slow
def test_an_editable_install_compiles_nothing(source, environment):
    environment.pip_install("--editable", source)
    assert not list(source.rglob("*.so"))
    environment.assert_works("pure Python")
