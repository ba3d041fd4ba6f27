"""CreatePartitions, versions 0 to 3."""

from tinybroker.server.apis.admin import forward
from tinybroker.server.apis.refusal import refusal

handle = forward
refuse = refusal(topics="results")
