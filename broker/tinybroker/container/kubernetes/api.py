"""The three things that a pod reads from Kubernetes. It writes nothing there."""

import http.client
import json
import os
import ssl
from collections.abc import Callable
from typing import Any, NamedTuple

from tinybroker.config.address import Address
from tinybroker.container.kubernetes.pod import Pod

_ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"
_TIMEOUT_S = 5
_MAX_ANSWER_BYTES = 4 << 20
# When a release is uninstalled, the pod's account and role go too, in no fixed order.
_ABSENT = (401, 403, 404)

Get = Callable[[str], Any]
"""The object at a path, or None if there is none that the pod may read. Raises `OSError`."""


class Scale(NamedTuple):
    """What the StatefulSet wants."""

    replicas: int
    rolling: bool  # whether it has a newer template than this pod's


def get_object(path: str) -> Any:
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ["KUBERNETES_SERVICE_PORT"]
    with open(f"{_ACCOUNT}/token") as file:  # which Kubernetes renews
        headers = {"Authorization": f"Bearer {file.read().strip()}"}
    tls = ssl.create_default_context(cafile=f"{_ACCOUNT}/ca.crt")
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT  # older clusters' authorities would fail it
    connection = http.client.HTTPSConnection(host, int(port), timeout=_TIMEOUT_S, context=tls)
    try:
        connection.request("GET", path, headers=headers)
        response = connection.getresponse()
        if response.status in _ABSENT:
            return None
        if response.status != 200:
            raise OSError(f"status {response.status} for {path}")
        return json.loads(response.read(_MAX_ANSWER_BYTES))
    except (http.client.HTTPException, ValueError) as error:
        raise OSError(f"a malformed answer for {path}: {error}") from None
    finally:
        connection.close()


class KubernetesApi:
    """Each method blocks, and raises `OSError` if it has no answer for now."""

    def __init__(self, pod: Pod, get: Get = get_object) -> None:
        self._pod = pod
        self._get = get

    def scale(self) -> Scale:
        """A StatefulSet that is gone wants no pod."""
        pod = self._pod
        found = self._get(
            f"/apis/apps/v1/namespaces/{pod.namespace}/statefulsets/{pod.stateful_set}"
        )
        if found is None or "deletionTimestamp" in found["metadata"]:
            return Scale(0, rolling=False)
        status = found.get("status", {})
        # Its controller deletes a pod first, and then writes the status.
        unsettled = status.get("observedGeneration") != found["metadata"]["generation"]
        rolling = unsettled or status.get("updateRevision") != pod.revision
        return Scale(found["spec"]["replicas"], rolling)

    def external_address(self) -> Address:
        """Where clients outside reach this pod, through its own Service."""
        pod, name = self._pod, f"{self._pod.name}-external"
        found = self._get(f"/api/v1/namespaces/{pod.namespace}/services/{name}")
        if found is None:
            raise OSError(f"there is no Service {name}: raise external.maxReplicas")
        (port,) = found["spec"]["ports"]
        host = pod.external_host.replace("{id}", str(pod.node_id))
        if found["spec"]["type"] == "NodePort":
            return Address(host or pod.host_ip, port["nodePort"])
        for ingress in found.get("status", {}).get("loadBalancer", {}).get("ingress", ()):
            host = host or ingress.get("hostname") or ingress.get("ip")
        if not host:
            raise OSError(f"the Service {name} has no load balancer yet")
        return Address(host, port["port"])

    def rack(self) -> str:
        pod = self._pod
        found = self._get(f"/api/v1/nodes/{pod.host_name}")
        if found is None:
            raise OSError(f"this pod may not read its host, {pod.host_name}")
        if not (rack := found["metadata"].get("labels", {}).get(pod.rack_label)):
            raise OSError(f"rackLabel: the host {pod.host_name} has no label {pod.rack_label}")
        return str(rack)
