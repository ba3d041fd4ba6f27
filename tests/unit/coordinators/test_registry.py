from tests.support.rigs.coordinators import CoordinatorRig
from tinybroker.coordinators.groups.coordinator import GroupCoordinator
from tinybroker.coordinators.registry import (
    COORDINATORS,
    INTERNAL_TOPICS,
    CoordinatorRegistry,
    is_internal,
)
from tinybroker.coordinators.transactions.coordinator import TransactionCoordinator


def test_no_two_coordinators_share_a_topic_or_a_key_type():
    assert len(INTERNAL_TOPICS) == len(COORDINATORS)
    key_types = [each.key_type for each in INTERNAL_TOPICS.values() if each.key_type is not None]
    assert len(set(key_types)) == len(key_types)


def test_only_a_coordinators_topic_is_internal():
    names = ["__consumer_offsets", "__transaction_state", "__schema_registry", "_schemas", "orders"]
    assert [is_internal(name) for name in names] == [True, True, True, False, False]


def test_transactions_come_before_the_groups_whose_offsets_they_end():
    with CoordinatorRig() as rig:
        registry = CoordinatorRegistry(rig.host)
    each = list(registry)
    assert each.index(registry[TransactionCoordinator]) < each.index(registry[GroupCoordinator])
