"""The schema registry's state, in the one partition of `__schema_registry`.

`state` has the records, `reading` what is asked of them, and `changes` what is written. Schemas are
parsed only by `checks`, away from the loop. The REST API is in `server/apis/schemas`.
"""
