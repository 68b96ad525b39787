"""`gateaudit simulate`"""

from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import typer

from gateaudit.cli.choosing import CallerName
from gateaudit.cli.options import Format, LogOptions, PolicyName, finish, with_shared_options
from gateaudit.cli.output import Verbose, note, remind, show, write

Edits = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="LIMIT.KEY=VALUE", help="Edit a limit for this run. Repeatable."),
]


@with_shared_options
def simulate(
    source: LogOptions,
    policy: PolicyName = "default",
    edits: Edits = None,
    against: Annotated[
        str | None, typer.Option(metavar="P0", help="The policy or config to compare with.")
    ] = None,
    forecast: Annotated[
        bool, typer.Option("--forecast", help="Let clients react to refusals.")
    ] = False,
    behaviour: Annotated[
        Literal["ignores", "pauses", "retries"] | None,
        typer.Option(help="Forecast with every client doing this."),
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="For the forecast's jitter.")] = 0,
    explain: Annotated[
        str | None,
        typer.Option(metavar="FILE:LINE", help="Explain one decision; a request id works too."),
    ] = None,
    decisions: Annotated[
        Path | None, typer.Option(metavar="F.csv", help="Write every decision.")
    ] = None,
    max_limited: Annotated[
        str | None, typer.Option(metavar="SHARE", help="Exit 1 if more is refused.")
    ] = None,
    max_newly_limited_callers: Annotated[
        int | None, typer.Option(min=0, help="Exit 1 if more are refused for the first time.")
    ] = None,
    caller: CallerName = None,
    verbose: Verbose = False,
    form: Format = "text",
) -> None:
    """Replay logs against a policy's limits, as the gateway would decide.

    Example: gateaudit simulate access.log --policy policy.yaml --set per-key.rate=30/minute
    """
    from gateaudit.audit.loading import load_policy
    from gateaudit.cli.destinations import check_writable, inputs_of
    from gateaudit.cli.reading import opened
    from gateaudit.core.units import share_option
    from gateaudit.replay.whatif.edits import edit_policy
    from gateaudit.replay.whatif.plan import Budget
    from gateaudit.replay.whatif.study import study
    from gateaudit.reports.data import csv_text
    from gateaudit.reports.results.simulation import SimulationResult
    from gateaudit.reports.simulation import simulation_document

    stated = load_policy(policy, source.openapi)
    candidate = edit_policy(stated, edits or ())
    before = load_policy(against, source.openapi) if against else stated if edits else None
    for each in before.notes if before and against else ():
        note(each)
    budget = Budget(share_option(max_limited, "--max-limited"), max_newly_limited_callers)
    reacting = forecast or behaviour is not None
    check_writable([decisions], inputs_of(source, stated, before), source.store)
    policies = [candidate, before or stated]
    with opened(source, policies, limits_only=not reacting, caller=caller) as (snapshot, _):
        result = study(
            snapshot,
            candidate,
            before,
            budget=budget,
            reacting=reacting,
            behaviour=behaviour,
            seed=seed,
            request=explain,
        )
        if decisions:
            write(decisions, csv_text(result.simulation.decisions()))
        document = partial(simulation_document, result, verbose=verbose)
        show(form, document, lambda: SimulationResult.of(result))
        for each in result.notes:
            note(each)
        for each in result.breaches:
            remind("over budget", each)
        finish(result.problems, failed=bool(result.breaches))
