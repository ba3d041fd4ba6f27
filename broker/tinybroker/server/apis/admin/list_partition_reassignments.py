"""ListPartitionReassignments, version 0.

A move that is no longer listed is complete in every broker's Metadata too.
"""

from tinybroker.server.apis.admin import forward

handle = forward
