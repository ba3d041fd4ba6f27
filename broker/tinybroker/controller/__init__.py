"""Layer 3: creates, watches, repairs and moves logs, by records in one Raft log.

A module imports only those before it, and this is also the order in which to read them:

- `raft`: the replicated log of metadata records
- `operation`: what an operation is given, and what it returns
- `partitions`: leaders, ISRs and replicas, as functions of the image
- `activation`: the active controller's state, and its writes to the log
- `brokers`: registration, heartbeats, members and voters
- `admin`: topics, settings, ACLs, users and quotas
- `operations`, `log_end_query`, `maintenance`: what it does on request, and of its own accord
- `active`: the controller, made of all these
- `link`: the way to it from any node
"""
