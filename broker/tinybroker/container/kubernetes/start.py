"""The main process of a pod of the StatefulSet."""

import os
import shutil
import signal
import socket
import sys
import time
from collections.abc import Callable, Mapping
from typing import TypeVar

from tinybroker.container.kubernetes.api import KubernetesApi
from tinybroker.container.kubernetes.companion import PodCompanion
from tinybroker.container.kubernetes.pod import Pod
from tinybroker.container.plan import make_plan
from tinybroker.container.variables import ContainerSettings
from tinybroker.container.volumes import DEFAULT_DIRECTORY
from tinybroker.errors import NodeRemovedError
from tinybroker.local.serve_node import serve_node
from tinybroker.local.terminal import warn

T = TypeVar("T")

_RETRY_S = 0.25
_QUIET_ATTEMPTS = 12


class Claim:
    """A pod's volume. The node's data is one folder in it, so that a rename discards it whole."""

    def __init__(self, root: str) -> None:
        self.directory = f"{root}/node"
        self._discarded = f"{root}/discarded"

    def discard(self) -> None:
        os.rename(self.directory, self._discarded)
        self.tidy()

    def tidy(self) -> None:
        if os.path.exists(self._discarded):
            shutil.rmtree(self._discarded)


def run_node(pod: Pod) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):  # process 1 ignores what it does not handle
        signal.signal(number, lambda *_: sys.exit(0))
    api, claim = KubernetesApi(pod), Claim(DEFAULT_DIRECTORY)
    claim.tidy()
    write_properties(os.environ["TINYBROKER_COMMAND_CONFIG"], pod.client_settings())
    settings = ContainerSettings()
    settings.values = pod.broker_settings(_await(api.external_address) if pod.external else None)
    settings.set("log.dirs", claim.directory)
    if pod.rack_label:
        settings.set("broker.rack", _await(api.rack))
    plan = make_plan(settings, os.environ)
    for note in settings.notes:
        warn(note)
    _await(lambda: require_name(pod.address_of(pod.node_id).host, pod.ip))
    try:
        serve_node(plan.config, plan.join, plan.monitoring, companion=PodCompanion(pod, api.scale))
    except NodeRemovedError:
        # No partition counts on it any more. The next container on this claim joins anew.
        claim.discard()
        warn(f"node {pod.node_id} was removed from its cluster, and its data deleted")


def require_name(host: str, ip: str) -> None:
    """A node that started sooner would be given partitions to lead while nobody can reach it."""
    try:
        found = {address[0] for *_, address in socket.getaddrinfo(host, None)}
    except OSError:
        raise OSError(f"{host} is not in the DNS yet. If that lasts, check clusterDomain") from None
    if ip not in found:
        raise OSError(f"{host} does not lead to this pod yet")


def write_properties(path: str, settings: Mapping[str, str]) -> None:
    escapes = str.maketrans({"\\": "\\\\", "\n": "\\n", "\r": "\\r"})
    with open(path, "w", encoding="utf-8") as file:
        file.writelines(f"{name}={text.translate(escapes)}\n" for name, text in settings.items())


def _await(attempt: Callable[[], T]) -> T:
    """The start-up probe bounds the wait."""
    attempts, said = 0, None
    while True:
        try:
            return attempt()
        except OSError as error:
            attempts += 1
            if attempts > _QUIET_ATTEMPTS and str(error) != said:
                warn(f"Waiting: {(said := str(error))}")
        time.sleep(_RETRY_S if said is None else 4 * _RETRY_S)
