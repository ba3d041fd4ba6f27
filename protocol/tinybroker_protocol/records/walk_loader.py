"""Chooses between the compiled record walk and its source."""

import os
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location
from types import ModuleType
from typing import TYPE_CHECKING


def _load() -> ModuleType:
    name = "tinybroker_protocol.records.walk"
    if os.environ.get("TINYBROKER_PURE_PYTHON", "") in ("", "0"):
        try:
            return import_module(name)
        except ImportError:
            pass  # The extension was built against a system library that this machine lacks.
    spec = spec_from_file_location(name, os.path.join(os.path.dirname(__file__), "walk.py"))
    assert spec and spec.loader
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


if TYPE_CHECKING:
    from tinybroker_protocol.records import walk as walk
else:
    walk = _load()

COMPILED = not walk.__file__.endswith((".py", ".pyc"))
