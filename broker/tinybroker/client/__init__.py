"""A small blocking Kafka client, behind `connect`, the commands and `Cluster`.

`connection` talks to one broker, and `session` finds leaders and retries. `writer` and `reader`
produce and fetch; `topics`, `configs`, `groups` and `access` are the admin calls. Only `client` and
`reader.Record` are public.
"""
