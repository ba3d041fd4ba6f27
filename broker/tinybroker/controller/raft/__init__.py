"""Pull-based Raft for the metadata log: a state machine without I/O, and its driver.

The state machine is `raft`, with `election` and `leader_state`. A step takes the time and one of
the `events`, reads the `log_state`, and returns a `Ready`: what to persist, then send and answer.
`steps` carries that out, with `metadata_log` for the disk, and tells of each write that is done.
The `driver` feeds it timers and messages, among them a follower's from its `fetcher`. It finds the
other nodes by `discovery`, and hands what is committed to the `applier`.
"""
