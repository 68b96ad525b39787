"""`gateaudit sweep`"""

from typing import Annotated

import typer

from gateaudit.cli.options import Format, Logs, PolicyName, finish, with_shared_options
from gateaudit.cli.output import show
from gateaudit.cli.simulate import Edits


@with_shared_options
def sweep(
    source: Logs,
    vary: Annotated[
        list[str],
        typer.Option(
            metavar="LIMIT.KEY=VALUES", help="LOW..HIGH, LOW..HIGH:STEP or A,B,C. Repeatable."
        ),
    ],
    policy: PolicyName = "default",
    edits: Edits = None,
    form: Format = "text",
) -> None:
    """Replay many candidates, and show what each would refuse.

    Example: gateaudit sweep access.log --policy policy.yaml --vary per-key.rate=10..200:10
    """
    from gateaudit.policies.loader import edit_policy, load_policy
    from gateaudit.policies.whatif.simulate import replay_problems
    from gateaudit.policies.whatif.sweep import sweep as run_sweep
    from gateaudit.reports.advice import sweep_document, sweep_json

    loaded = edit_policy(load_policy(policy), edits or ())
    with source.open([loaded], limits_only=True) as (snapshot, workers):
        candidates = run_sweep(snapshot, loaded, vary, workers)
        show(
            form,
            lambda: sweep_document(snapshot, candidates),
            lambda: sweep_json(snapshot, candidates),
        )
        finish(replay_problems(snapshot, loaded))
