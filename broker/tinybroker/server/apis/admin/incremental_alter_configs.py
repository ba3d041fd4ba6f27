"""IncrementalAlterConfigs, versions 0 and 1. A change is in force on every node by the answer."""

from tinybroker.server.apis.admin.settings_upgrade import forward_settings
from tinybroker.server.apis.refusal import refusal

handle = forward_settings
refuse = refusal(resources="responses")
