"""`gateaudit infer`"""

from typing import Annotated

import typer

from gateaudit.cli.choosing import CallerName
from gateaudit.cli.options import Format, LogOptions, PolicyName, finish, with_shared_options
from gateaudit.cli.output import note, show, write
from gateaudit.cli.recommend import PolicyFile


@with_shared_options
def infer(
    source: LogOptions,
    output: PolicyFile = None,
    policy: PolicyName = "default",
    status: Annotated[
        int | None, typer.Option(min=400, max=599, help="Of a refusal. [default: 429, then 503]")
    ] = None,
    caller: CallerName = None,
    form: Format = "text",
) -> None:
    """Recover the limits that the gateway really enforced. With --policy, compare them with it.

    Example: gateaudit infer access.log --output enforced.yaml
    """
    from gateaudit.audit.loading import load_policy
    from gateaudit.cli.destinations import check_writable, inputs_of
    from gateaudit.cli.reading import opened
    from gateaudit.replay.whatif.infer import infer as run_infer
    from gateaudit.reports.advice import inference_document, inferred_yaml
    from gateaudit.reports.results.advice import InferenceResult

    declared = load_policy(policy, source.openapi)
    check_writable([output], inputs_of(source, declared), source.store)
    with opened(source, [declared], limits_only=True, caller=caller) as (snapshot, _):
        result = run_infer(snapshot, load_policy(), declared, status)
        outcome = InferenceResult.of(snapshot, result)
        show(form, lambda: inference_document(snapshot, result), lambda: outcome)
        if output and result.best:
            write(output, inferred_yaml(result.best, result.runners_up, result.notes))
            note(f"wrote {output}")
        finish(outcome.problems)
