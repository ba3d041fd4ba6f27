"""The APIs, in families: a folder for each family, and a module for each API. See `table`."""
