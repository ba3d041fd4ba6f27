"""The Docker engine that is at hand, our image, and containers of it."""

import contextlib
import shutil
from pathlib import Path

from tests.support.processes import run
from tests.support.waiting import wait_until

ROOT = Path(__file__).parents[2]
IMAGE = "tinybroker:latest"
LABEL = "org.opencontainers.image.title=tinybroker"


def docker(*arguments, **options):
    return run(["docker", *arguments], **options).stdout.strip()


def engine_problem():
    """Why Docker cannot be used, or None."""
    if shutil.which("docker") is None:
        return "'docker' is not on the path"
    for command in (["docker", "info"], ["docker", "compose", "version"]):
        if (result := run(command, check=False)).returncode != 0:
            return f"`{' '.join(command)}` failed: {result.stderr.strip()}"
    return None


def build_image():
    """Run `make image`, and remove the layers of earlier builds that it has made unreachable."""
    run(["make", "image"], cwd=ROOT, timeout=900)
    docker("image", "prune", "--force", f"--filter=label={LABEL}")


class Container:
    def __init__(self, name):
        self.name = name

    @property
    def log(self):
        result = run(["docker", "logs", self.name])
        return result.stdout + result.stderr

    @property
    def complaints(self):
        """Warnings and errors, but for the one that every open listener gets."""
        lines = (line for line in self.log.splitlines() if "no authentication" not in line)
        return [line for line in lines if " WARNING " in line or " ERROR " in line]

    @property
    def ip(self):
        return self.inspect("{{range .NetworkSettings.Networks}}{{.IPAddress}}{{end}}")

    @property
    def health(self):
        return self.inspect("{{.State.Health.Status}}")

    def inspect(self, template):
        return docker("inspect", "--format", template, self.name)

    def published(self, port):
        return docker("port", self.name, port).splitlines()[0]

    def exec(self, script, **options):
        return run(["docker", "exec", "-i", self.name, "sh", "-ec", script], **options)

    def wait_for_log(self, text):
        def logged():
            running = self.inspect("{{.State.Running}}") == "true"
            found = text in (log := self.log)
            assert found or running, f"it stopped before it logged {text!r}:\n{log}"
            return found

        wait_until(logged, f"the log to say {text!r}")
        return self

    def ready(self):
        return self.wait_for_log("tinybroker is ready")


@contextlib.contextmanager
def container(*options, **variables):
    """`docker run` of our image, in the background."""
    settings = [f"--env={name}={value}" for name, value in variables.items()]
    name = docker("run", "--detach", *settings, *options, IMAGE)
    try:
        yield Container(name)
    finally:
        docker("rm", "--force", "--volumes", name)
