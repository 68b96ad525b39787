"""Results go to stdout or to files. Progress and notes go to stderr."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gateaudit.ingest.errors import InputError
from gateaudit.reports.document import Document, to_markdown, to_text
from gateaudit.reports.escaping import printable

if TYPE_CHECKING:
    from gateaudit.ingest.reading import Progress


def note(text: str) -> None:
    print(printable(text), file=sys.stderr)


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


def show(form: str, document: Callable[[], Document], content: Callable[[], Any]) -> None:
    if form == "json":
        from gateaudit.reports.data import to_json

        emit(to_json(content()))
    elif form == "markdown":
        emit(to_markdown(document()))
    else:
        emit(to_text(document(), colour=sys.stdout.isatty() and "NO_COLOR" not in os.environ))


def check_writable(paths: Iterable[Path | None], inputs: Iterable[str]) -> None:
    """Before the work rather than after it. An input is never overwritten."""
    read = {os.path.realpath(each) for each in inputs}
    for path in filter(None, paths):
        if os.path.realpath(path) in read:
            raise InputError(f"cannot write {path}: it is also an input")
        if path.is_dir() or not path.parent.is_dir():
            problem = "it is a folder" if path.is_dir() else "its folder does not exist"
            raise InputError(f"cannot write {path}: {problem}")


def write(path: Path, text: str | Iterable[str]) -> None:
    if str(path) == "-":
        emit(text)
        return
    try:
        with path.open("w", encoding="utf-8", errors="replace", newline="") as file:
            file.writelines([text] if isinstance(text, str) else text)
    except OSError as failure:
        raise InputError(f"cannot write {path}: {failure.strerror}") from None


@contextmanager
def progress_bar(logs: Iterable[str]) -> Iterator["Progress | None"]:
    if not sys.stderr.isatty() or not logs:
        yield None
        return
    from rich import progress
    from rich.console import Console

    from gateaudit.ingest.inputs import find_logs

    sizes = [log.stamp() for log in find_logs(logs)]
    total = sum(each[1] for each in sizes if each) if all(sizes) else None
    name = progress.TextColumn("{task.description}", markup=False)
    columns = (
        name,
        progress.BarColumn(),
        progress.DownloadColumn(),
        progress.TimeRemainingColumn(),
    )
    with progress.Progress(
        *columns, console=Console(stderr=True), transient=True, redirect_stdout=False
    ) as bar:
        task = bar.add_task("Reading", total=total)
        yield lambda file, size: bar.update(task, advance=size, description=printable(file[-40:]))
