"""The numbering of the requests in a fetch session."""

NO_SESSION = -1
NEW_SESSION = 0


def next_epoch(epoch: int) -> int:
    return epoch % 0x7FFFFFFF + 1
