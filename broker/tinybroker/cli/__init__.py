"""The `tinybroker` command. Internal, but for `main`, which the installed script calls."""


def main() -> None:
    from tinybroker.cli.root import run

    run()
