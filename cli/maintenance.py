"""`gateaudit export` and `gateaudit prune`"""

from pathlib import Path
from typing import Annotated

import typer

from gateaudit.cli.options import Narrowing, StoreFolder, finish, with_shared_options
from gateaudit.cli.output import check_writable, emit
from gateaudit.reports.document import cell, counted
from gateaudit.store.schema import DEFAULT_STORE


@with_shared_options
def export(
    narrowing: Narrowing,
    file: Annotated[Path, typer.Argument(metavar="F.duckdb", help="The database to write.")],
    store: StoreFolder = DEFAULT_STORE,
) -> None:
    """Write a store as one DuckDB file.

    Example: gateaudit export march.duckdb --since 2026-03-01 --until 2026-04-01
    """
    from gateaudit.cli.reading import range_of
    from gateaudit.store.maintenance import export as run_export

    check_writable([file], [])
    requests, damage = run_export(store, file, range_of(narrowing))
    emit(f"Exported {counted(requests, 'request')}\n")
    finish(damage)


def prune(
    before: Annotated[str, typer.Option(metavar="TIME", help="A time, or an age such as 30d.")],
    store: StoreFolder = DEFAULT_STORE,
    timezone: Annotated[
        str | None, typer.Option(metavar="ZONE", help="If TIME states none. [default: UTC]")
    ] = None,
) -> None:
    """Delete old requests from a store. Ingesting their logs again does not bring them back.

    Example: gateaudit prune --before 30d
    """
    from gateaudit.core.times import parse_time
    from gateaudit.store.maintenance import prune as run_prune

    limit = parse_time(before, timezone, "--before")
    emit(f"Deleted {counted(run_prune(store, limit), 'request')} from before {cell(limit)} UTC\n")
