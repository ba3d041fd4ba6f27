"""Reading a node's metrics port."""

import http.client
import re

from prometheus_client.parser import text_string_to_metric_families

METRICS = ("--metrics-port", "0")


def metrics_port(server):
    return int(re.findall(r"metrics on port (\d+)", server.log)[-1])


def get(port, path, method="GET"):
    """The status and the text."""
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
    try:
        connection.request(method, path)
        response = connection.getresponse()
        return response.status, response.read().decode()
    finally:
        connection.close()


def metric(server, name, **labels):
    """The sum of the series that have these labels, or None if there is none."""
    _, text = get(metrics_port(server), "/metrics")
    values = [
        sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
        if sample.name == f"tinybroker_{name}" and labels.items() <= sample.labels.items()
    ]
    return sum(values) if values else None
