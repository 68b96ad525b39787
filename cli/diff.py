"""`gateaudit diff`"""

from dataclasses import replace
from typing import Annotated

import typer

from gateaudit.cli.choosing import CallerName, caller_given
from gateaudit.cli.options import Format, LogOptions, PolicyName, finish, with_shared_options
from gateaudit.cli.output import Verbose, note, show
from gateaudit.core.errors import FINDINGS, InputError


def _or_two_logs(context: typer.Context, at: str | None) -> str | None:
    """Checked here, as typed: the two paths of a policy's `logs` are no old and new."""
    has_two = len(context.params.get("logs") or ()) == 2 and not context.params.get("store")
    if at is None and not has_two and not context.resilient_parsing:
        raise InputError("give two logs, as in `diff OLD NEW`, or the time of a release with --at")
    return at


@with_shared_options
def diff(
    source: LogOptions,
    at: Annotated[
        str | None,
        typer.Option(
            metavar="TIME",
            callback=_or_two_logs,
            help="The release, within one set of logs or a store.",
        ),
    ] = None,
    policy: PolicyName = "default",
    fail_on: Annotated[
        list[str] | None,
        typer.Option(
            metavar="WHAT",
            help="Exit 1 on error, warning, any, or a kind such as slower. Repeatable.",
        ),
    ] = None,
    caller: CallerName = None,
    verbose: Verbose = False,
    form: Format = "text",
) -> None:
    """Show what a release changed: between the logs OLD and NEW, or before and after --at.

    Example: gateaudit diff before.log after.log --fail-on error --format markdown
    """
    from contextlib import ExitStack

    from gateaudit.audit.loading import load_policy
    from gateaudit.cli.reading import opened
    from gateaudit.reports.diff import diff_document
    from gateaudit.reports.questions.changes.comparison import compare, compare_at, failing_on
    from gateaudit.reports.questions.changes.opening import are_small, enter_both

    failing_on(fail_on or ())
    loaded, caller = load_policy(policy, source.openapi), caller_given(caller, source.files)
    with ExitStack() as stack:
        if at is None:
            at_once, notes = are_small(source.files) and not source.cluster, list[str]()
            first, second = (replace(source, logs=[each]) for each in source.files)
            (old, _), (new, _) = enter_both(
                stack,
                opened(first, [loaded], caller=caller),
                opened(second, [loaded], caller=caller, held_notes=notes if at_once else None),
                at_once=at_once,
            )
            for each in notes:
                note(each)
            result = compare(old, new, loaded, fail_on or ())
        else:
            old, _ = stack.enter_context(opened(source, [loaded], caller=caller))
            result = compare_at(old, at, loaded, fail_on or ())
        show(form, lambda: diff_document(result, old.zone, verbose=verbose), lambda: result)
        finish(result.problems, failed=result.exit_code == FINDINGS)
