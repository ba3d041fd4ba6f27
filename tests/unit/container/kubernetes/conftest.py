import json

import pytest

from tinybroker.container.kubernetes.pod import Pod


@pytest.fixture
def pod():
    """Pod 3 of a release on default values."""
    chart = {"stateful_set": "t", "namespace": "ns", "cluster_domain": "cluster.local"}
    return Pod.read(
        {
            "POD_NAME": "t-3",
            "POD_IP": "192.0.2.3",
            "POD_HOST_IP": "192.0.2.200",
            "POD_HOST_NAME": "host",
            "POD_REVISION": "old",
            "TINYBROKER_POD": json.dumps({**chart, "settings": {}, "grace_s": 600}),
        }
    )
