"""A live group that changes from one protocol to the other, a member at a time."""
