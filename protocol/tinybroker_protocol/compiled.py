"""Chooses between the compiled modules and their source, for this package and for `tinybroker`.

Compiled modules call each other directly, so it is all of them or none. Each package that holds
one imports this first.
"""

import os
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import FileFinder, ModuleSpec, SourceFileLoader
from importlib.util import find_spec

_LIBRARY = "tinybroker_protocol.modules__mypyc"  # setup.py makes it
_PREFIXES = ("tinybroker.", "tinybroker_protocol.")


class _SourceFinder:
    """Finds a module's source where Python would take the extension beside it."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: object = None
    ) -> ModuleSpec | None:
        if not path or not name.startswith(_PREFIXES):
            return None
        return FileFinder(path[0], (SourceFileLoader, [".py"])).find_spec(name)


def _choose() -> bool:
    if find_spec(_LIBRARY) is None:
        return False
    if os.environ.get("TINYBROKER_PURE_PYTHON", "") in ("", "0"):
        try:
            import_module(_LIBRARY)
        except ImportError:
            pass  # It was built against a system library that this machine lacks.
        else:
            return True
    sys.meta_path.insert(0, _SourceFinder())
    return False


COMPILED = _choose()
