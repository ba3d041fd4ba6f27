"""Earlier releases, installed from this clone's git history. The benchmarks use them too."""

import fcntl
import functools
import io
import shutil
import subprocess
import sys
import sysconfig
import tarfile
from pathlib import Path
from typing import NamedTuple

from tests.support.processes import run

# Every test in this folder runs once for each. The oldest comes first.
RELEASES = [
    "094db85",
]

ROOT = Path(__file__).parents[2]
CACHE_DIR = Path.home() / ".cache" / "tinybroker" / "releases"
_BUILD_TIMEOUT_S = 280


class UnknownCommitError(Exception):
    """The clone lacks the commit, as a shallow one may."""


class Release(NamedTuple):
    """A commit's tree, and its wheel unpacked beside the dependencies that it had locked."""

    name: str
    source: Path
    packages: Path

    @property
    def env(self):
        """With this environment, a Python process imports the release in place of today's code."""
        return {"PYTHONPATH": str(self.packages)}

    def command(self, *arguments, **options):
        """Run the release's `tinybroker` command, and return what it printed."""
        command = [sys.executable, "-m", "tinybroker", *arguments]
        return run(command, env=self.env, **options).stdout

    def page(self, name):
        return (self.source / "docs" / name).read_text()


@functools.cache
def install(commit):
    """Build the commit's wheel, once for each machine and Python."""
    found = run(["git", "rev-parse", "--verify", f"{commit}^{{commit}}"], cwd=ROOT, check=False)
    if found.returncode:
        raise UnknownCommitError(f"this clone lacks the commit {commit}: try git fetch --unshallow")
    digest = found.stdout.strip()
    directory = CACHE_DIR / f"{digest}-{sysconfig.get_config_var('SOABI')}"
    release = Release(commit, directory / "source", directory / "packages")
    directory.mkdir(parents=True, exist_ok=True)
    with (directory / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # pytest-xdist's workers share the cache
        if not (directory / "built").exists():
            _build(digest, release)
            (directory / "built").touch()
    return release


def _build(digest, release):
    for leftover in (release.source, release.packages):
        shutil.rmtree(leftover, ignore_errors=True)
    tree = subprocess.check_output(["git", "archive", digest], cwd=ROOT)
    with tarfile.open(fileobj=io.BytesIO(tree)) as archive:
        archive.extractall(release.source, filter="data")
    uv = shutil.which("uv", path=ROOT / ".venv" / "bin") or "uv"
    command = [uv, "pip", "install", "--python", sys.executable, "--target", release.packages]
    command += ["--compile-bytecode", "--constraint", "requirements.lock", "."]
    compiled = {"TINYBROKER_PURE_PYTHON": "0"}
    run(command, cwd=release.source, env=compiled, timeout=_BUILD_TIMEOUT_S)
