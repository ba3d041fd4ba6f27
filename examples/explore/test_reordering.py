"""Without idempotence, a batch that is retried lands behind those that were sent after it."""

import pytest
from confluent_kafka import Producer


def track(settings, parcel, states, *, cured):
    # One record a batch stands for traffic that fills several batches at a time.
    options = {"client.id": "tracker", "batch.num.messages": 1, "enable.idempotence": cured}
    producer = Producer({**settings, **options})
    for state in states:
        producer.produce("parcels", state, key=parcel)
    producer.flush()


@pytest.mark.kafka(topics=["parcels"], at_least_once=True)
@pytest.mark.parametrize("cured", [False, True], ids=["buggy", "cured"])
def test_the_last_state_wins(kafka_cluster, cured):
    settings = kafka_cluster.client_config("confluent-kafka")
    track(settings, "p-1", ["packed", "delivered"], cured=cured)

    assert kafka_cluster.records("parcels")[-1].value == b"delivered"
