"""Layer 2: state machines that keep their state in compacted logs of layer 1.

Read `runtime/shard.py` first, then `runtime/runtime.py`, which says what a coordinator is, and
`registry.py`, which lists them.
"""
