"""`gateaudit usage`"""

from typing import Annotated, Literal

import typer

from gateaudit.cli.choosing import CallerName
from gateaudit.cli.options import LogOptions, PolicyName, finish, with_shared_options
from gateaudit.cli.output import Verbose, emit, note, show


@with_shared_options
def usage(
    source: LogOptions,
    policy: PolicyName = "default",
    per: Annotated[Literal["day", "month"], typer.Option(help="In --timezone.")] = "day",
    by: Annotated[
        Literal["caller", "tier", "route"], typer.Option(help="What each row counts.")
    ] = "caller",
    caller: CallerName = None,
    verbose: Verbose = False,
    form: Annotated[
        Literal["text", "json", "csv", "markdown"],
        typer.Option("--format", help="The table's form."),
    ] = "text",
) -> None:
    """Count requests by day or month, for billing or planning.

    Example: gateaudit usage access.log --per month --timezone Europe/Berlin --format csv
    """
    from gateaudit.audit.loading import load_policy
    from gateaudit.cli.reading import opened
    from gateaudit.reports.data import csv_text
    from gateaudit.reports.questions.billing import UsageTable
    from gateaudit.reports.usage import caveats, quota_line, usage_document

    loaded = load_policy(policy, source.openapi)
    with opened(source, [loaded], limits_only=True, caller=caller) as (snapshot, _):
        table = UsageTable(snapshot, loaded, per, by)
        if form == "csv":
            emit(csv_text(table.rows()))
            for each in (*caveats(table), *(quota_line(e, snapshot.zone) for e in table.quotas)):
                note(each)
        else:
            show(form, lambda: usage_document(table, verbose=verbose), table.result)
        finish(table.problems)
