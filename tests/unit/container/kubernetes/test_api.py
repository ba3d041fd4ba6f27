import pytest

from tinybroker.container.kubernetes.api import KubernetesApi, Scale


def answering(pod, found, **fields):
    return KubernetesApi(pod._replace(**fields), lambda _: found)


def stateful_set(*, observed=2, revision="old", **metadata):
    status = {"observedGeneration": observed, "updateRevision": revision}
    return {"metadata": {"generation": 2, **metadata}, "spec": {"replicas": 3}, "status": status}


def service(kind, *ingress):
    spec = {"type": kind, "ports": [{"port": 9094, "nodePort": 31004}]}
    return {"spec": spec, "status": {"loadBalancer": {"ingress": ingress} if ingress else {}}}


@pytest.mark.parametrize(
    ("found", "scale"),
    [
        (stateful_set(), Scale(3, rolling=False)),
        (stateful_set(revision="new"), Scale(3, rolling=True)),
        (stateful_set(observed=1), Scale(3, rolling=True)),
        (stateful_set(deletionTimestamp="now"), Scale(0, rolling=False)),
        (None, Scale(0, rolling=False)),
    ],
)
def test_what_the_stateful_set_wants(pod, found, scale):
    assert answering(pod, found).scale() == scale


@pytest.mark.parametrize(
    ("found", "host", "address"),
    [
        (service("NodePort"), "", "192.0.2.200:31004"),
        (service("NodePort"), "kafka.example", "kafka.example:31004"),
        (service("LoadBalancer", {"ip": "192.0.2.9"}), "", "192.0.2.9:9094"),
        (service("LoadBalancer", {"hostname": "lb.example"}), "", "lb.example:9094"),
        (service("LoadBalancer"), "k{id}.example", "k3.example:9094"),
    ],
)
def test_what_clients_outside_are_told(pod, found, host, address):
    assert str(answering(pod, found, external_host=host).external_address()) == address


@pytest.mark.parametrize(
    ("found", "message"),
    [(None, "raise external.maxReplicas"), (service("LoadBalancer"), "no load balancer yet")],
)
def test_a_pod_without_an_external_address_says_what_it_lacks(pod, found, message):
    with pytest.raises(OSError, match=message):
        answering(pod, found).external_address()


def test_the_rack_is_a_label_of_the_host(pod):
    host = {"metadata": {"labels": {"zone": "west"}}}
    assert answering(pod, host, rack_label="zone").rack() == "west"
    with pytest.raises(OSError, match="has no label row"):
        answering(pod, host, rack_label="row").rack()
