"""Outbound requests. Internal, but for what `tinybroker` exports."""
