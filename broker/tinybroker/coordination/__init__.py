"""The runtime under the group and transaction coordinators. Internal."""
