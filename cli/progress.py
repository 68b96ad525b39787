"""A bar on stderr while logs are read."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from gateaudit.ingest.inputs import find_logs
from gateaudit.ingest.reading import Progress
from gateaudit.reports.escaping import printable


@contextmanager
def progress_bar(logs: Iterable[str]) -> Iterator[Progress | None]:
    if not sys.stderr.isatty() or not logs:
        yield None
        return
    from rich import progress
    from rich.console import Console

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
