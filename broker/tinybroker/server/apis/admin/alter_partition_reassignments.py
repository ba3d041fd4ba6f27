"""AlterPartitionReassignments, versions 0 and 1."""

from tinybroker.server.apis.admin import forward
from tinybroker.server.apis.refusal import refusal

handle = forward
refuse = refusal(topics="responses", partitions="partitions", also_at_top=True)
