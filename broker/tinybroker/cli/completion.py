"""`tinybroker completion`."""

import click
from click.shell_completion import get_completion_class


@click.command("completion")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def command(context: click.Context, shell: str) -> None:
    """Print a script that completes commands, options, topics and groups.

    \b
    In ~/.bashrc:                    eval "$(tinybroker completion bash)"
    In ~/.zshrc, after compinit:     eval "$(tinybroker completion zsh)"
    In ~/.config/fish/config.fish:   tinybroker completion fish | source
    """
    kind = get_completion_class(shell)
    assert kind is not None
    click.echo(kind(context.find_root().command, {}, "tinybroker", "_TINYBROKER_COMPLETE").source())
