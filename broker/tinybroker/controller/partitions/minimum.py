"""Which minimum ISR is in force.

The controller writes it into each partition's state. Were a leader to work it out from its own
settings, it could commit records that the replicas which the controller holds eligible lack.
"""

from collections.abc import Mapping

from tinybroker.controller.operation import ControllerContext
from tinybroker.controller.partitions.transitions import with_isr
from tinybroker.metadata.image import CLUSTER_DEFAULT, PartitionState

MIN_ISR = "min.insync.replicas"
_REPLICAS_FOR_A_MINIMUM_OF_TWO = 3


def configured_minimum(context: ControllerContext, topic_settings: Mapping[str, str]) -> int:
    """The topic's setting, the cluster's, or the highest that a node started with. Else 0."""
    image = context.image
    text = topic_settings.get(MIN_ISR) or image.broker_configs.get(CLUSTER_DEFAULT, {}).get(MIN_ISR)
    if text:
        return int(text)
    static = max((broker.min_isr for broker in image.brokers.values()), default=0)
    return static or (context.config.min_insync_replicas if context.config.is_set(MIN_ISR) else 0)


def with_minimum(state: PartitionState, configured: int) -> PartitionState:
    """Replicas that are still being added do not count, so a minimum rises only after catch-up."""
    replicas = len(state.replicas) - len(state.adding)
    default = 2 if replicas >= _REPLICAS_FOR_A_MINIMUM_OF_TWO else state.default_min_isr
    minimum = min(configured or default, replicas)
    if (minimum, default) == (state.min_isr, state.default_min_isr):
        return state
    return with_isr(state._replace(min_isr=minimum, default_min_isr=default), state.isr)
