"""`gateaudit query`"""

import re
from dataclasses import replace
from typing import Annotated, Literal

import typer

from gateaudit.cli.choosing import CallerName
from gateaudit.cli.options import LogOptions, PolicyName, finish, with_shared_options
from gateaudit.cli.output import emit, note

SHOWN_ROWS = 1000
_SQL = re.compile(r"(?i)[\s(]*(?:select|from|with|describe|summarize|pivot|show)\s")


@with_shared_options
def query(
    source: LogOptions,
    sql: Annotated[
        str, typer.Argument(metavar="SQL", help="One SELECT over `requests` and `rejects`.")
    ],
    policy: PolicyName = "default",
    caller: CallerName = None,
    form: Annotated[
        Literal["text", "json", "csv"], typer.Option("--format", help="The result's form.")
    ] = "text",
) -> None:
    """Run read-only SQL on logs or a store, with a policy's names and the limit that refused.

    Example: gateaudit query "SELECT caller, limit_name, count(*) FROM requests GROUP BY ALL" a.log
    """
    from gateaudit.audit.loading import load_policy
    from gateaudit.cli.reading import opened
    from gateaudit.reports.data import csv_text, json_rows, text_table
    from gateaudit.reports.questions.own_sql import query_under
    from gateaudit.store.health import health_of

    words = [sql, *(source.logs or ())]
    # Every other command has the logs first, so people put them there.
    if len(words) > 1 and not _SQL.match(sql) and _SQL.match(words[-1]):
        sql, source = words[-1], replace(source, logs=words[:-1])
    loaded = load_policy(policy, source.openapi)
    with (
        opened(source, [loaded], caller=caller) as (snapshot, _),
        query_under(snapshot, loaded, sql) as reader,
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
        health = health_of(snapshot)
        finish(health.problems if snapshot.is_temporary else health.damage)
