"""ElectLeaders, versions 0 to 2."""

from tinybroker.server.apis.admin import forward
from tinybroker.server.apis.refusal import refusal

handle = forward
refuse = refusal(
    topic_partitions="replica_election_results", partitions="partition_result", also_at_top=True
)
