"""AlterConfigs, versions 0 to 2: replaces all of a resource's own settings."""

from tinybroker.server.apis.admin.settings_upgrade import forward_settings
from tinybroker.server.apis.refusal import refusal

handle = forward_settings
refuse = refusal(resources="responses")
