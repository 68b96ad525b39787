"""`gateaudit query`"""

from typing import Annotated, Literal

import typer

from gateaudit.cli.options import Narrowing, StoreFolder, finish, with_shared_options
from gateaudit.cli.output import emit, note
from gateaudit.store.schema import DEFAULT_STORE

SHOWN_ROWS = 1000


@with_shared_options
def query(
    narrowing: Narrowing,
    sql: Annotated[
        str, typer.Argument(metavar="SQL", help="One SELECT over `requests` and `rejects`.")
    ],
    store: StoreFolder = DEFAULT_STORE,
    form: Annotated[
        Literal["text", "json", "csv"], typer.Option("--format", help="The result's form.")
    ] = "text",
) -> None:
    """Run read-only SQL on a store.

    Example: gateaudit query "SELECT caller, count(*) FROM requests GROUP BY ALL ORDER BY 2 DESC"
    """
    from gateaudit.cli.reading import range_of
    from gateaudit.ingest.upkeep import up_to_date
    from gateaudit.reports.data import csv_text, json_rows, text_table
    from gateaudit.store.health import health_of
    from gateaudit.store.query import user_query
    from gateaudit.store.snapshot import Snapshot

    with (
        Snapshot(up_to_date(store, notify=note), range_of(narrowing)) as snapshot,
        user_query(snapshot, sql) as reader,
    ):
        if form == "text":
            text, more = text_table(reader, SHOWN_ROWS)
            emit(text)
            if more:
                note(
                    f"only the first {SHOWN_ROWS:,} rows are shown; --format csv or json gives all"
                )
        else:
            emit(json_rows(reader) if form == "json" else csv_text(reader))
        finish(health_of(snapshot).damage)
