"""The `tinybroker` command. Internal, but for `main`, which the installed script calls."""

from tinybroker.lazy import without_collections


def main() -> None:
    with without_collections():
        from tinybroker.cli.root import run

    run()
