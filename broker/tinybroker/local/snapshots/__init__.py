"""Snapshots: a cluster's topics, records, committed offsets and schemas, in one file.

`file` is the format. `saving` writes one through Kafka's protocol, so from any cluster, and passes
each batch through `batches`. `restoring` puts one into a local cluster, by the commands that
`loading` runs beside each node. `seeding` decides whether a data directory starts from one.

To add a coordinator's state, give `file.Contents` a field, fill it in `saving`, and list what
turns it into shards in `loading.SHARD_BUILDERS`. A new field raises `file.FORMAT_VERSION`, and has
a default for older files.
"""
