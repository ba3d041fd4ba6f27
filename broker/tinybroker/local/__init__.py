"""Clusters on this machine: their one supervisor, and the faults that it can inject.

Read `supervisor` first. It keeps a `LocalNode` for each node, starts it with one of the `runners`,
and talks to it over the channel in `control`: commands go to `host` and `node_commands`, and events
come back to `history`. `operations` act on a whole cluster. Faults reach a node as `conditions`,
which the `faulty_` ports and the `interceptor` obey, or one request at a time from a
`requests.script`. `serve_node` is the main loop of a process that is one node.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tinybroker.server.http.gateway import OpenConsole

MAX_NODES = 32


def load_console() -> "OpenConsole":
    """A node calls this when a browser first asks for the console."""
    from tinybroker.console.on_node import open_console

    return open_console
