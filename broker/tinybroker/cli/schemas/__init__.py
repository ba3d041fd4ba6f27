"""`tinybroker schemas`, and what `produce` and `consume` need for records that have a schema."""

from tinybroker.cli.schemas.commands import command

__all__ = ["command"]
