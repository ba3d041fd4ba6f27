"""A release of the chart, in a namespace of its own that admits only "restricted" pods."""

import contextlib
import json
import socket
import time
import uuid
from pathlib import Path

from tests.support.processes import run
from tests.support.waiting import wait_until

CHART = Path(__file__).parents[2] / "kubernetes" / "tinybroker"
NAME = "t-tinybroker"

_PATIENCE_S = 180
_POLL_S = 0.5


def eventually(condition, what):
    """Each try starts a process or two, which the pods need not compete with all the time."""
    return wait_until(lambda: condition() or time.sleep(_POLL_S), what, _PATIENCE_S)


def is_ready(pod):
    conditions = {each["type"]: each["status"] for each in pod["status"].get("conditions", ())}
    return conditions.get("Ready") == "True" and "deletionTimestamp" not in pod["metadata"]


class Release:
    def __init__(self):
        self.namespace = f"test-{uuid.uuid4().hex[:8]}"
        self.domain = f"{self.namespace}.svc.cluster.local"
        self.host = f"{NAME}.{self.domain}"
        self.address = f"{self.host}:9092"

    def kubectl(self, *words, **options):
        return run(["kubectl", f"--namespace={self.namespace}", *words], **options).stdout

    def helm(self, *words, **options):
        return run(["helm", f"--namespace={self.namespace}", *words], timeout=330, **options)

    def install(self, values=None, **options):
        return self.helm("install", "t", CHART, "-f-", stdin=json.dumps(values or {}), **options)

    def upgrade(self, values=None, *flags, **options):
        words = ["upgrade", "t", CHART, "-f-", *flags]
        return self.helm(*words, stdin=json.dumps(values or {}), **options)

    def overruling_kubectl(self):
        """Helm 4 does not change a field that `kubectl scale` has, unless it is told to."""
        return [] if self.helm("version", "--short").stdout < "v4" else ["--force-conflicts"]

    def get(self, *words):
        return json.loads(self.kubectl("get", "--output=json", *words))

    def pods(self):
        """Those of the StatefulSet, by number."""
        found = self.get("pods", "--selector=app.kubernetes.io/component=node")["items"]
        return {int(pod["metadata"]["name"].rpartition("-")[2]): pod for pod in found}

    def uids(self):
        return {number: pod["metadata"]["uid"] for number, pod in self.pods().items()}

    def claims(self):
        found = (each["metadata"] for each in self.get("persistentvolumeclaims")["items"])
        return {each["name"]: each["uid"] for each in found}

    def exec(self, number, line, **options):
        return self.kubectl("exec", "-i", f"{NAME}-{number}", "--", *line.split(), **options)

    def log(self, number):
        return self.kubectl("logs", f"{NAME}-{number}", check=False)

    def status(self, number=1):
        printed = self.exec(number, "tinybroker cluster status --json", check=False)
        return json.loads(printed) if printed else None

    def members(self):
        return {node["id"]: node for node in eventually(self.status, "a status")["nodes"]}

    def scale(self, replicas):
        self.kubectl("scale", f"statefulset/{NAME}", f"--replicas={replicas}")

    def await_pods(self, count, replaced=()):
        """Until just so many are there, all are ready, and none has a uid of `replaced`."""

        def there():
            pods = self.pods()
            new = all(pod["metadata"]["uid"] not in replaced for pod in pods.values())
            return sorted(pods) == list(range(count)) and new and all(map(is_ready, pods.values()))

        eventually(there, f"{count} ready pods")

    def await_health(self, count, replaced=()):
        def healthy():
            found = self.status()
            ids = found and [node["id"] for node in found["nodes"]]
            return ids == list(range(count)) and found["healthy"] and found

        def routed():
            with contextlib.suppress(OSError), socket.create_connection((self.host, 9092), 5):
                return True

        self.await_pods(count, replaced)
        eventually(routed, "the Service to lead to a pod")
        return eventually(healthy, f"a healthy cluster of {count}")

    def delete_pods(self, *numbers, flags=()):
        """Returns the uids that are to be replaced."""
        uids = self.uids()
        self.kubectl("delete", "pod", "--wait=false", *flags, *(f"{NAME}-{n}" for n in numbers))
        return [uids[number] for number in numbers]

    def delete_claim(self, number):
        """It goes once its pod has."""
        self.kubectl("delete", "persistentvolumeclaim", "--wait=false", f"data-{NAME}-{number}")

    def report(self):
        events = self.kubectl(
            "get", "events", "--field-selector=type=Warning,reason!=Unhealthy", check=False
        )
        logs = self.kubectl(
            "logs", "-lapp.kubernetes.io/name=tinybroker", "--prefix", "--tail=40", check=False
        )
        return self.kubectl("get", "pods,pvc", "--output=wide", check=False) + events + logs


@contextlib.contextmanager
def namespace():
    """With nothing installed yet."""
    release = Release()
    release.kubectl("create", "namespace", release.namespace)
    try:
        release.kubectl(
            "label", "namespace", release.namespace, "pod-security.kubernetes.io/enforce=restricted"
        )
        eventually(lambda: release.get("serviceaccounts")["items"], "the default account")
        yield release
    finally:
        release.helm("uninstall", "t", check=False)
        release.kubectl("delete", "namespace", "--wait=false", release.namespace)
