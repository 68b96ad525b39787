"""Results go to stdout or to files. Progress and notes go to stderr."""

import os
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Protocol

import typer

from gateaudit.core.errors import InputError
from gateaudit.reports.document import Document, Item, to_markdown, to_text
from gateaudit.reports.escaping import printable

Verbose = Annotated[bool, typer.Option("--verbose", "-v", help="Show all, not just the gist.")]

_on_screen: list[str] = []
"""The items of the last report, if it went where stderr goes."""


def note(text: str) -> None:
    print(printable(text), file=sys.stderr)


def remind(label: str, text: str) -> None:
    """Repeats a line of the report on stderr, since stdout may be going to a file."""
    if text not in _on_screen:
        note(f"{label}: {text}")


def _streams_meet() -> bool:
    with suppress(OSError, ValueError):
        return os.path.sameopenfile(sys.stdout.fileno(), sys.stderr.fileno())
    return False


def emit(text: str | Iterable[str]) -> None:
    """A reader that has seen enough, such as `head`, does not change the exit code."""
    try:
        for part in [text] if isinstance(text, str) else text:
            sys.stdout.buffer.write(part.encode(errors="replace"))
        sys.stdout.buffer.flush()
    except OSError as failure:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(failure, BrokenPipeError):
            raise InputError(f"cannot write the output: {failure.strerror}") from None


class _HasJson(Protocol):
    def to_json(self) -> str: ...


def show(form: str, document: Callable[[], Document], result: Callable[[], _HasJson]) -> None:
    blocks = [] if form == "json" else list(document())
    items = [each for each in blocks if isinstance(each, Item)] if _streams_meet() else []
    _on_screen[:] = [text for each in items for text in (each.text, *each.stands_for)]
    if form == "json":
        emit(result().to_json())
    elif form == "markdown":
        emit(to_markdown(blocks))
    else:
        emit(to_text(blocks, colour=sys.stdout.isatty() and "NO_COLOR" not in os.environ))


def write(path: Path, text: str | Iterable[str]) -> None:
    if str(path) == "-":
        emit(text)
        return
    try:
        with path.open("w", encoding="utf-8", errors="replace", newline="") as file:
            file.writelines([text] if isinstance(text, str) else text)
    except OSError as failure:
        raise InputError(f"cannot write {path}: {failure.strerror}") from None
