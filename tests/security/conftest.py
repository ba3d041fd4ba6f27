from typing import NamedTuple

import pytest

from tests.support.security import MECHANISMS
from tinybroker import Cluster

USERS = {"alice": 'a "se\\cret" with; ü=,', "bob": "bob-secret"}


class Way(NamedTuple):
    """A running cluster, and the options of `client_config` for one way into it."""

    cluster: Cluster
    options: dict

    def config(self, kind):
        return self.cluster.client_config(kind, **self.options)


@pytest.fixture(scope="session")
def ways():
    with (
        Cluster(tls=True) as tls,
        Cluster(tls=True, broker_config={"ssl.client.auth": "required"}) as mutual,
        Cluster(nodes=3, tls=True, users=USERS) as sasl_tls,
        Cluster(users=USERS) as sasl,
    ):
        yield {
            "SSL": Way(tls, {}),
            "mutual": Way(mutual, {"user": "alice"}),
            "SASL_PLAINTEXT": Way(sasl, {"user": "bob"}),
            **{name: Way(sasl_tls, {"mechanism": name}) for name in MECHANISMS},
        }


@pytest.fixture(params=["SSL", "mutual", "SASL_PLAINTEXT", *MECHANISMS])
def way(ways, request):
    return ways[request.param]
