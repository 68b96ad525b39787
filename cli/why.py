"""`gateaudit why`"""

from typing import Annotated

import typer

from gateaudit.cli.choosing import CallerName
from gateaudit.cli.options import Format, LogOptions, PolicyName, finish, with_shared_options
from gateaudit.cli.output import show


@with_shared_options
def why(
    source: LogOptions,
    caller: CallerName,
    at: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="The minute's start. [default: the most refused one]"),
    ] = None,
    policy: PolicyName = "default",
    form: Format = "text",
) -> None:
    """Explain why a caller was refused, in words that support can send on.

    Example: gateaudit why access.log --policy policy.yaml --caller acme --at 13:39
    """
    from gateaudit.audit.loading import load_policy
    from gateaudit.cli.reading import opened
    from gateaudit.reports.questions.why import why as explain
    from gateaudit.reports.why import why_document
    from gateaudit.store.health import health_of

    loaded = load_policy(policy, source.openapi)
    with opened(source, [loaded], caller=caller) as (snapshot, _):
        if not snapshot.requests:
            finish(health_of(snapshot).problems)
        result = explain(snapshot, loaded, at)
        show(form, lambda: why_document(result, snapshot.zone), lambda: result)
        finish(result.problems)
