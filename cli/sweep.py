"""`gateaudit sweep`"""

from typing import Annotated

import typer

from gateaudit.cli.choosing import CallerName
from gateaudit.cli.options import Format, LogOptions, PolicyName, finish, with_shared_options
from gateaudit.cli.output import show
from gateaudit.cli.simulate import Edits


@with_shared_options
def sweep(
    source: LogOptions,
    vary: Annotated[
        list[str],
        typer.Option(
            metavar="LIMIT.KEY=VALUES", help="LOW..HIGH, LOW..HIGH:STEP or A,B,C. Repeatable."
        ),
    ],
    policy: PolicyName = "default",
    edits: Edits = None,
    caller: CallerName = None,
    form: Format = "text",
) -> None:
    """Replay many candidates, and show what each would refuse.

    Example: gateaudit sweep access.log --policy policy.yaml --vary per-key.rate=10..200:10
    """
    from gateaudit.audit.loading import load_policy
    from gateaudit.cli.reading import opened
    from gateaudit.replay.whatif.edits import edit_policy
    from gateaudit.replay.whatif.sweep import policies_that_read_more
    from gateaudit.replay.whatif.sweep import sweep as run_sweep
    from gateaudit.reports.advice import sweep_document
    from gateaudit.reports.results.advice import SweepResult

    loaded = edit_policy(load_policy(policy, source.openapi), edits or ())
    policies = [loaded, *policies_that_read_more(loaded, vary)]
    with opened(source, policies, limits_only=True, caller=caller) as (snapshot, workers):
        candidates = run_sweep(snapshot, loaded, vary, workers)
        result = SweepResult.of(snapshot, loaded, candidates)
        show(form, lambda: sweep_document(snapshot, candidates), lambda: result)
        finish(result.problems)
