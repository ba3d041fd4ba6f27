"""Files into topics, topics into Parquet, and proof that nothing was lost, on PySpark.

The names below are public; every submodule is internal.
"""

from tinybroker.spark.api import archive, audit, load, sql
from tinybroker.spark.results import Archived, Audit, Finding, Loaded

__all__ = ["Archived", "Audit", "Finding", "Loaded", "archive", "audit", "load", "sql"]
