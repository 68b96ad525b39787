"""The options that several commands share."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from gateaudit.cli.output import note, progress_bar
from gateaudit.ingest.errors import CLEAN, FINDINGS, NO_PROOF, InputError

if TYPE_CHECKING:
    from gateaudit.ingest.capture.plan import ReadOptions
    from gateaudit.ingest.store.snapshot import Snapshot
    from gateaudit.ingest.store.window import Window
    from gateaudit.ingest.workers import Workers
    from gateaudit.policies.model import Policy


def _complete_policy(incomplete: str) -> list[str]:
    from gateaudit.policies.loader import preset_names

    files = [str(each) for each in Path().glob("*.y*ml")]
    return [each for each in (*preset_names(), *files) if each.startswith(incomplete)]


PolicyName = Annotated[
    str,
    typer.Option(
        "--policy", "-p", metavar="P", help="A preset or a file.", autocompletion=_complete_policy
    ),
]
StoreFolder = Annotated[Path, typer.Option("--store", metavar="DIR", help="The store's folder.")]
Format = Annotated[
    Literal["text", "json", "markdown"], typer.Option("--format", help="The report's form.")
]
_WHEN = "a time such as 2026-03-10T09:00, or an age such as 24h"


def share(text: str | None, option: str) -> float | None:
    from gateaudit.policies.units import parse_share

    try:
        return None if text is None else parse_share(text)
    except ValueError as error:
        raise InputError(f"{option}: {error}") from None


@dataclass(frozen=True)
class Narrowing:
    since: Annotated[str | None, typer.Option(metavar="TIME", help=f"From {_WHEN}.")] = None
    until: Annotated[str | None, typer.Option(metavar="TIME", help="Up to, but not including.")] = (
        None
    )
    timezone: Annotated[
        str | None, typer.Option(metavar="ZONE", help="For times that state none. [default: UTC]")
    ] = None

    def window(self) -> "Window":
        from gateaudit.policies.timeline import parse_window

        return parse_window(self.since, self.until, self.timezone)


@dataclass(frozen=True)
class Logs(Narrowing):
    logs: Annotated[
        list[str] | None,
        typer.Argument(metavar="[LOG]...", help="Files, folders, globs, or - for standard input."),
    ] = None
    store: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="The store to read, or to add LOG to. [default: .gateaudit]"
        ),
    ] = None
    log_format: Annotated[
        str | None,
        typer.Option(metavar="FORMAT", help="A name, an nginx or Apache format string, or a file."),
    ] = None
    trusted_proxies: Annotated[
        int,
        typer.Option(
            min=0, max=100, help="Proxies in front of the gateway that set X-Forwarded-For."
        ),
    ] = 0
    basic_user_is_name: Annotated[
        bool,
        typer.Option("--basic-user-is-name", help="Show Basic-auth users, which are no keys here."),
    ] = False
    cluster: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="A Dask scheduler, or `local`.")
    ] = None

    @property
    def files(self) -> list[str]:
        return self.logs or []

    def read_options(self) -> "ReadOptions":
        from gateaudit.ingest.capture.plan import ReadOptions

        return ReadOptions(
            self.log_format, self.timezone, self.trusted_proxies, self.basic_user_is_name
        )

    @contextmanager
    def workers(self) -> Iterator["Workers | None"]:
        from gateaudit.ingest.workers import cluster

        with ExitStack() as stack:
            yield stack.enter_context(cluster(self.cluster)) if self.cluster else None

    @contextmanager
    def open(
        self, policies: Sequence["Policy"], *, limits_only: bool = False
    ) -> Iterator[tuple["Snapshot", "Workers | None"]]:
        from gateaudit.policies.logs import open_logs

        if self.cluster not in (None, "local") and self.logs and not self.store:
            raise InputError("--cluster needs a --store that every worker can reach")
        window = self.window()
        with self.workers() as workers, ExitStack() as stack:
            with progress_bar(self.files) as progress:
                opening = open_logs(
                    self.files,
                    self.store,
                    policies=policies,
                    options=self.read_options(),
                    window=window,
                    limits_only=limits_only,
                    progress=progress,
                    notify=note,
                    workers=workers,
                )
                snapshot = stack.enter_context(opening)
            for each in snapshot.notes:
                note(each)
            yield snapshot, workers


def with_shared_options(command: Callable[..., None]) -> Callable[..., None]:
    """Spreads the dataclass that is the command's first parameter into options of its own."""
    first, *own = inspect.signature(command).parameters.values()
    shared = dataclasses.fields(first.annotation)

    @functools.wraps(command)
    def spread(**values: Any) -> None:
        command(first.annotation(**{each.name: values.pop(each.name) for each in shared}), **values)

    keyword = inspect.Parameter.KEYWORD_ONLY
    parameters = [each.replace(kind=keyword) for each in own]
    parameters += [
        inspect.Parameter(e.name, keyword, default=e.default, annotation=e.type) for e in shared
    ]
    vars(spread)["__signature__"] = inspect.Signature(parameters)
    spread.__annotations__ = {each.name: each.annotation for each in parameters}
    return spread


def finish(problems: Sequence[str], *, failed: bool = False) -> None:
    """Says on stderr why there is no proof, since stdout may be going to a file."""
    if not failed:
        for each in problems:
            note(f"no proof: {each}")
    raise typer.Exit(FINDINGS if failed else NO_PROOF if problems else CLEAN)
