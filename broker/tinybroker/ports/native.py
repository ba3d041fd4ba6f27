"""What differs by operating system. `posix` and `windows` have the same modules and functions.

The docstrings in `posix` are the contracts. Those in `windows` say only what is different there.
"""

import sys

if sys.platform == "win32":
    from tinybroker.ports.windows import files, machine, processes, signals, sockets
else:
    from tinybroker.ports.posix import files, machine, processes, signals, sockets

__all__ = ["files", "machine", "processes", "signals", "sockets"]
