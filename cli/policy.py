"""`gateaudit policy check`, `show` and `schema`"""

import json
from typing import Annotated

import typer

from gateaudit.cli.options import PolicyName
from gateaudit.cli.output import emit
from gateaudit.reports.document import counted
from gateaudit.reports.escaping import printable

app = typer.Typer(
    no_args_is_help=True, help="Check a policy, show it resolved, or print its schema."
)


@app.command()
def check(
    names: Annotated[
        list[str] | None, typer.Argument(metavar="[P]...", help="Presets or files.")
    ] = None,
    policy: PolicyName = "default",
) -> None:
    """Check policies, their SQL rules included, without any log.

    Example: gateaudit policy check policy.yaml
    """
    from gateaudit.audit.examples import dry_run
    from gateaudit.audit.loading import load_policy

    for name in names or [policy]:
        result = dry_run(load_policy(name))
        limits, rules = (
            counted(len(result.policy.active_limits), "limit"),
            counted(len(result.rules), "rule"),
        )
        emit(printable(f"{name} is valid: {limits}, {rules}") + "\n")


@app.command()
def show(
    name: Annotated[str | None, typer.Argument(metavar="[P]", help="A preset or a file.")] = None,
    policy: PolicyName = "default",
) -> None:
    """Print a policy with `extends` resolved.

    Example: gateaudit policy show bcs
    """
    from gateaudit.audit.loading import load_policy
    from gateaudit.policies.loader import policy_yaml

    emit(policy_yaml(load_policy(name or policy), all_rules=True))


@app.command()
def schema() -> None:
    """Print the JSON Schema of a policy, for editors.

    Example: gateaudit policy schema > policy.schema.json
    """
    from gateaudit.audit.loading import VOCABULARY
    from gateaudit.policies.schema import policy_schema

    emit(json.dumps(policy_schema(VOCABULARY), indent=2) + "\n")
