"""`tinybroker users`."""

import os
import sys

import click

from tinybroker.cli.options import json_option, with_session
from tinybroker.cli.output import print_json, print_table
from tinybroker.client import access
from tinybroker.client.session import ClientSession
from tinybroker.errors import ArgumentError
from tinybroker.local.terminal import say

_MAX_PASSWORD_BYTES = 4096


@click.group("users")
def command() -> None:
    """Add, list and delete the users that a cluster stores."""


@command.command()
@click.argument("name")
@with_session
def add(session: ClientSession, name: str) -> None:
    """Add a user, or change a password. It is asked for, or is the first line of standard input."""
    if sys.stdin.isatty():
        password = click.prompt("Password", hide_input=True, confirmation_prompt=True, err=True)
    else:
        line = sys.stdin.buffer.readline(_MAX_PASSWORD_BYTES + 1)
        if len(line) > _MAX_PASSWORD_BYTES:
            raise ArgumentError(f"a password has at most {_MAX_PASSWORD_BYTES} bytes")
        password = os.fsdecode(line).removeprefix("\ufeff").rstrip("\r\n")
    access.add_user(session, name, password)
    say(f"User {name} can log in")


@command.command("list")
@json_option
@with_session
def list_users(session: ClientSession, as_json: bool) -> None:
    """List the stored users. Those in sasl.jaas.config are not among them."""
    users = access.list_users(session)
    if as_json:
        print_json([{"user": name, "mechanisms": each} for name, each in users.items()])
    else:
        print_table(["user", "mechanisms"], users.items())


@command.command()
@click.argument("name")
@with_session
def delete(session: ClientSession, name: str) -> None:
    """Delete a user. Connections that have logged in stay."""
    access.delete_user(session, name)
    say(f"Deleted user {name}")
