"""One module for each message, written by `python -m tools.codegen`.

A message can be imported from here, which loads only its module. The structures inside it come
from that module, since their names repeat. `__init__.pyi` lists the messages for type checkers.
"""

import re
from importlib import import_module


def __getattr__(name: str) -> object:
    module = f"{__name__}.{re.sub('(?<=.)(?=[A-Z])', '_', name).lower()}"
    try:
        if name[:1].isupper():
            return globals().setdefault(name, getattr(import_module(module), name))
    except ModuleNotFoundError:
        pass
    raise AttributeError(f"there is no message {name!r}")
