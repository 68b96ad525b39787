"""The option that narrows a command to one caller."""

import getpass
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from gateaudit.core.errors import InputError

_FROM_STDIN = "-"
_LONGEST_TOKEN = 1 << 16

CallerName = Annotated[
    str | None,
    typer.Option(
        "--caller",
        metavar="CALLER",
        help="A name, a fingerprint or an address; or - to give a token on stdin or at a prompt.",
    ),
]


def caller_given(caller: str | None, logs: Sequence[str]) -> str | None:
    """A token is best kept out of the arguments, which the shell's history and `ps` show."""
    if caller != _FROM_STDIN:
        return caller
    if _FROM_STDIN in logs:
        raise InputError("standard input can carry the log or the token, but not both")
    if sys.stdin.isatty():
        return getpass.getpass("Token (not shown): ")
    return sys.stdin.buffer.read(_LONGEST_TOKEN).decode("utf-8-sig", "replace")
