"""`gateaudit history`"""

from gateaudit.cli.choosing import CallerName
from gateaudit.cli.options import Format, LogOptions, PolicyName, with_shared_options
from gateaudit.cli.output import Verbose, show


@with_shared_options
def history(
    source: LogOptions,
    policy: PolicyName = "default",
    caller: CallerName = None,
    verbose: Verbose = False,
    form: Format = "text",
) -> None:
    """List the findings that audits of a store have shown, and what became of each.

    Example: gateaudit history --store .gateaudit --policy policy.yaml
    """
    from gateaudit.audit.loading import load_policy
    from gateaudit.cli.reading import opened
    from gateaudit.reports.history import history_document, history_of

    loaded = load_policy(policy, source.openapi)
    with opened(source, [loaded], caller=caller) as (snapshot, _):
        result = history_of(snapshot, loaded)
        show(form, lambda: history_document(result, verbose=verbose), lambda: result)
