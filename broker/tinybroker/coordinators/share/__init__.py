"""Share groups (KIP-932) at a partition's leader, which hands out records under locks.

Read `share_partition.py` first: it has the rules, with no I/O. `persister.py` says why no accepted
record is delivered again. The group's members and its stored progress are in `groups/share/`.
"""
