"""The root of the errors that users see."""


class TinybrokerError(Exception):
    """Anything that is reported to the user. The message is one line that names the cause."""


class StartupError(TinybrokerError):
    """A node cannot start or go on: its port or directory is in use, or is another cluster's."""


class NodeRemovedError(StartupError):
    """An operator took this node out of its cluster."""
