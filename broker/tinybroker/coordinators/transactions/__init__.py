"""Producer ids, transaction states and markers. Internal."""
