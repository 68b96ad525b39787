"""`gateaudit infer`"""

from typing import Annotated

import typer

from gateaudit.cli.options import Format, Logs, PolicyName, finish, with_shared_options
from gateaudit.cli.output import check_writable, note, show, write
from gateaudit.cli.recommend import PolicyFile


@with_shared_options
def infer(
    source: Logs,
    output: PolicyFile = None,
    policy: PolicyName = "default",
    status: Annotated[int, typer.Option(min=400, max=599, help="The status of a refusal.")] = 429,
    form: Format = "text",
) -> None:
    """Recover the limits that the gateway really enforced. With --policy, compare them with it.

    Example: gateaudit infer access.log --output enforced.yaml
    """
    from gateaudit.policies.loader import load_policy
    from gateaudit.policies.whatif.infer import infer as run_infer
    from gateaudit.reports.advice import inference_document, inference_json, inferred_yaml

    check_writable([output], [*source.files, policy])
    declared = load_policy(policy)
    with source.open([declared], limits_only=True) as (snapshot, _):
        result = run_infer(snapshot, declared, status)
        show(
            form,
            lambda: inference_document(snapshot, result),
            lambda: inference_json(snapshot, result),
        )
        if output and result.best:
            write(output, inferred_yaml(result.best, result.runners_up))
            note(f"wrote {output}")
        finish([*snapshot.problems, *([] if result.best else result.notes)])
