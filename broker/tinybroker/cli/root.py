"""The table of commands, and how a failure is reported."""

import errno
import sys
from importlib import import_module
from typing import TYPE_CHECKING

import click

from tinybroker.errors import TinybrokerError
from tinybroker.local.terminal import warn
from tinybroker.ports.native import files

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

# Each is the attribute `command` of the module of its name, which is imported only when it runs.
COMMANDS = {
    "serve": "Run a broker, or a local cluster.",
    "run": "Run a command beside a throwaway cluster.",
    "fault": "Inject faults into the cluster of `run` or `serve --nodes`.",
    "topics": "List, create, describe, alter, copy and delete topics.",
    "produce": "Append the lines of standard input to a topic.",
    "consume": "Print the records of a topic.",
    "schemas": "List, get, register, check and delete schemas.",
    "groups": "List, describe, reset and delete consumer groups.",
    "snapshot": "Save a cluster's topics, records and offsets in a file.",
    "users": "Add, list and delete the users that a cluster stores.",
    "acls": "Add, list and delete ACLs.",
    "cluster": "Show the nodes and their health, or remove a node.",
    "load": "Write files or an archive to a topic, on Spark.",
    "archive": "Copy a topic to Parquet files, on Spark.",
    "audit": "Compare a topic with its archive, on Spark.",
    "sql": "Query topics as tables, on Spark.",
    "completion": "Print the script that sets up a shell's completion.",
}

_INTERRUPTED = 130


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = import_module(f"tinybroker.cli.{cmd_name}").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))

    def shell_complete(self, ctx: click.Context, incomplete: str) -> "list[CompletionItem]":
        from click.shell_completion import CompletionItem

        names = [CompletionItem(k, help=v) for k, v in COMMANDS.items() if k.startswith(incomplete)]
        return names + click.Command.shell_complete(self, ctx, incomplete)

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except TinybrokerError as error:
            warn(str(error))
            sys.exit(1)
        except KeyboardInterrupt:
            sys.exit(_INTERRUPTED)
        except OSError as error:
            if files.is_broken_pipe(error):
                raise BrokenPipeError(errno.EPIPE, error.strerror) from None  # click ends quietly
            raise


def _show_version(ctx: click.Context, _: click.Parameter, wanted: bool) -> None:
    if not wanted:
        return
    from importlib.metadata import version

    from tinybroker_protocol.records import COMPILED

    click.echo(f"tinybroker {version('tinybroker')} ({'compiled' if COMPILED else 'pure Python'})")
    ctx.exit()


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.option(
    "--version",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_show_version,
    help="Show the version, and whether the request path is compiled.",
)
def root() -> None:
    """A Kafka-compatible broker, and the commands to work with it or with Apache Kafka."""


def run() -> None:
    files.prepare_streams()
    # click would turn an ACL's `*`, or the `%` and `~` of a key, into names of files.
    root(prog_name="tinybroker", windows_expand_args=False)
