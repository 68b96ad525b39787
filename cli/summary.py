"""`gateaudit summary`"""

from typing import Annotated

import typer

from gateaudit.cli.choosing import CallerName
from gateaudit.cli.options import Format, LogOptions, PolicyName, finish, with_shared_options
from gateaudit.cli.output import Verbose, show


@with_shared_options
def summary(
    source: LogOptions,
    policy: PolicyName = "default",
    caller: CallerName = None,
    route: Annotated[
        str | None, typer.Option("--route", metavar="ROUTE", help="Only this one, as it is listed.")
    ] = None,
    verbose: Verbose = False,
    form: Format = "text",
) -> None:
    """Show what is in a log, and what deserves a look. `gateaudit LOG` does the same.

    Example: gateaudit summary access.log --since 13:30
    """
    from gateaudit.audit.choosing import of_route
    from gateaudit.audit.loading import load_policy
    from gateaudit.cli.reading import opened
    from gateaudit.reports.questions.notices import reading_arguments
    from gateaudit.reports.questions.summary import summary as summarise
    from gateaudit.reports.summary import summary_document

    loaded = load_policy(policy, source.openapi)
    with opened(source, [loaded], limits_only=True, caller=caller) as (snapshot, _):
        snapshot = of_route(snapshot, loaded, route)
        result = summarise(snapshot, loaded, reading_arguments(loaded, **vars(source)))
        show(form, lambda: summary_document(snapshot, result, verbose=verbose), lambda: result)
        finish(result.problems)
