"""Run a scenario on Apache Kafka and on tinybroker, and require the same answers.

    @scenario(DeleteRecordsRequest)
    def test_an_offset_past_the_end_is_refused(peer):
        peer.check(delete_request(peer.topic(), {0: 1}), ErrorCode.OFFSET_OUT_OF_RANGE)

`Peer` says what a scenario can do, and answers.py what is left out of the comparison.
"""

import inspect

import pytest

from tests.compat.differential.answers import disagreements
from tests.compat.differential.differences import Difference
from tests.compat.differential.peer import CLOSED, Peer
from tests.compat.differential.secured import SecuredPeer
from tests.compat.differential.three_nodes import ClusterPeer

__all__ = ["CLOSED", "NODE_ID", "Difference", "scenario"]

NODE_ID = 1
_OPEN = (Peer, "apache_kafka_address", "tinybroker_address")
_SECURED = (SecuredPeer, "secured_kafka_address", "secured_tinybroker_address")
_CLUSTER = (ClusterPeer, "kafka_cluster_address", "tinybroker_cluster_address")


def scenario(request_type, *, since=None, until=None, secured=False, nodes=None):
    """Make a test of each version of an API, from a function of a `Peer`.

    All but the newest version are marked slow. Further parameters are pytest's to fill.
    With `secured`, the brokers have SASL and ACLs, and the peer is a `SecuredPeer`.
    Otherwise the newest version also runs on three nodes, which is slow, with a `ClusterPeer`.
    `nodes`, 1 or 3, is for a scenario that means something only on so many.
    """
    first = request_type.MIN_VERSION if since is None else since
    last = request_type.MAX_VERSION if until is None else until
    versions = range(first, last + 1)
    assert versions, "a scenario for no version"

    def decorate(script):
        def test(*, version, brokers, request, **arguments):
            peer_type, *fixtures = brokers
            apache_kafka_address, tinybroker_address = map(request.getfixturevalue, fixtures)

            def peer_at(address):
                is_kafka = address == apache_kafka_address
                return peer_type(address, request_type, version, is_kafka=is_kafka)

            with peer_at(apache_kafka_address) as kafka:
                script(kafka, **arguments)
            assert kafka.steps, "the scenario compares nothing"
            assert version in kafka.versions_sent, "the scenario never sends its API and version"
            with peer_at(tinybroker_address) as ours:
                try:
                    script(ours, **arguments)
                finally:  # an early disagreement explains a later exception
                    require_agreement(kafka.steps, ours.steps)
            assert len(ours.steps) == len(kafka.steps), "the scenario took different paths"

        names = ["version", "brokers", "request", *list(inspect.signature(script).parameters)[1:]]
        test.__signature__ = inspect.Signature(
            [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in names]
        )
        test.__name__ = script.__name__
        test.pytestmark = getattr(script, "pytestmark", [])
        test.covers = {(request_type.API_KEY, version) for version in versions}
        slow, alone = pytest.mark.slow, _SECURED if secured else _OPEN
        cases = [
            pytest.param(n, alone, id=f"v{n}", marks=() if n == last else slow)
            for n in versions
            if nodes != 3
        ]
        cases += [
            pytest.param(n, _CLUSTER, id=f"v{n}-three-nodes", marks=slow)
            for n in (versions if nodes == 3 else [last])
            if nodes != 1 and not secured
        ]
        return pytest.mark.parametrize(("version", "brokers"), cases)(test)

    return decorate


def require_agreement(kafka_steps, our_steps):
    report = []
    for kafka, ours in zip(kafka_steps, our_steps, strict=False):
        if lines := disagreements(kafka.answer, ours.answer):
            report += [f"{ours.place}: {ours.request}", *(f"    {line}" for line in lines)]
    if report:
        pytest.fail("\n".join(["the answers differ", *report]), pytrace=False)
