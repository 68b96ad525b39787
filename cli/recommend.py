"""`gateaudit recommend`"""

from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import typer

from gateaudit.cli.choosing import CallerName
from gateaudit.cli.options import Format, LogOptions, PolicyName, finish, with_shared_options
from gateaudit.cli.output import Verbose, note, show, write
from gateaudit.cli.simulate import Edits

PolicyFile = Annotated[
    Path | None, typer.Option("--output", "-o", metavar="F.yaml", help="Write the policy.")
]


@with_shared_options
def recommend(
    source: LogOptions,
    policy: PolicyName = "default",
    max_limited: Annotated[
        str | None,
        typer.Option(metavar="SHARE", help="Of requests that may be refused. [default: 1%]"),
    ] = None,
    max_limited_callers: Annotated[
        str | None, typer.Option(metavar="SHARE", help="Of callers that may meet a refusal.")
    ] = None,
    limit: Annotated[str | None, typer.Option(metavar="NAME", help="Tune only this limit.")] = None,
    per: Annotated[
        Literal["tier", "route"] | None, typer.Option(help="A limit for each of these.")
    ] = None,
    edits: Edits = None,
    output: PolicyFile = None,
    caller: CallerName = None,
    verbose: Verbose = False,
    form: Format = "text",
) -> None:
    """Find the lowest limit that meets a target.

    Example: gateaudit recommend access.log --max-limited 0.5% --output recommended.yaml
    """
    from gateaudit.audit.loading import load_policy
    from gateaudit.cli.destinations import check_writable, inputs_of
    from gateaudit.cli.reading import opened
    from gateaudit.core.units import share_option
    from gateaudit.policies.loader import policy_yaml
    from gateaudit.replay.whatif.edits import edit_policy
    from gateaudit.replay.whatif.recommend import Target
    from gateaudit.replay.whatif.recommend import recommend as run_recommend
    from gateaudit.reports.advice import recommendation_document
    from gateaudit.reports.results.advice import RecommendationResult
    from gateaudit.store.health import health_of

    loaded = edit_policy(load_policy(policy, source.openapi), edits or ())
    target = Target(
        share_option(max_limited, "--max-limited"),
        share_option(max_limited_callers, "--max-limited-callers"),
    )
    check_writable([output], inputs_of(source, loaded), source.store)
    with opened(source, [loaded], limits_only=True, caller=caller) as (snapshot, _):
        if not snapshot.requests:
            finish(health_of(snapshot).problems)
        result = run_recommend(snapshot, loaded, target, limit=limit, per=per)
        outcome = RecommendationResult.of(snapshot, result)
        document = partial(recommendation_document, snapshot, result, verbose=verbose)
        show(form, document, lambda: outcome)
        if output:
            write(output, policy_yaml(result.policy, folder=output.parent))
            note(f"wrote {output}")
        finish(outcome.problems)
