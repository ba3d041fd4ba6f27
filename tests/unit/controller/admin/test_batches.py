"""Requests that name more than one batch holds."""

import pytest

from tests.support.rigs.controller import ControllerRig
from tests.support.topics import creatable
from tinybroker.controller.admin.topics import create_topics
from tinybroker.controller.operation import ITEMS_PER_BATCH
from tinybroker_protocol import messages
from tinybroker_protocol.errors import ErrorCode

NAMES = [f"t{number}" for number in range(3 * ITEMS_PER_BATCH)]


def creation(**fields):
    return messages.CreateTopicsRequest(topics=[creatable(name, 1, 2) for name in NAMES], **fields)


@pytest.mark.parametrize("validate_only", [False, True])
def test_the_limit_on_partitions_holds_across_batches(validate_only):
    rig = ControllerRig(settings={"max.partitions": 250})
    results = rig.call(creation(validate_only=validate_only)).topics
    assert [each.error_code for each in results] == [0] * 250 + [ErrorCode.POLICY_VIOLATION] * 50
    assert len(rig.image.topics) == (0 if validate_only else 250)


def test_many_topics_come_and_go_in_several_batches():
    rig = ControllerRig()
    before = len(rig.batches)
    rig.call(creation())
    rig.call(messages.DeleteTopicsRequest(topic_names=NAMES), 5)
    assert len(rig.batches) - before == 6 and not rig.image.topics


def test_a_later_batch_avoids_a_node_that_was_fenced_meanwhile():
    rig = ControllerRig()
    steps = create_topics(rig.context(), creation())
    rig.write(next(steps))
    rig.fence(3)
    for batch in steps:
        rig.write(batch)
    assert not any(3 in rig.partition(name).replicas for name in NAMES[ITEMS_PER_BATCH:])
