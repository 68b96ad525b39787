"""`gateaudit policy check`, `show`, `schema`, `import` and `export`"""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from gateaudit.cli.options import PolicyName, Server
from gateaudit.cli.output import emit, note, write
from gateaudit.cli.recommend import PolicyFile
from gateaudit.cli.simulate import Edits
from gateaudit.reports.document import counted
from gateaudit.reports.escaping import printable

app = typer.Typer(
    no_args_is_help=True,
    help="Check or show a policy; import one from a gateway's config, or export it.",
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
    from gateaudit.policies.model import LogDefaults

    for name in names or [policy]:
        # It runs on made-up requests, which are in no format of the user's.
        result = dry_run(load_policy(name).model_copy(update={"logs": LogDefaults()}))
        for each in result.policy.notes:
            note(each)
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

    loaded = load_policy(name or policy)
    for each in loaded.notes:
        note(each)
    emit(policy_yaml(loaded, all_rules=True))


@app.command()
def schema() -> None:
    """Print the JSON Schema of a policy, for editors.

    Example: gateaudit policy schema > policy.schema.json
    """
    from gateaudit.audit.loading import VOCABULARY
    from gateaudit.policies.schema import policy_schema

    emit(json.dumps(policy_schema(VOCABULARY), indent=2) + "\n")


@app.command("import")
def import_(
    configs: Annotated[
        list[Path],
        typer.Argument(metavar="CONFIG...", help="Of nginx, Envoy, Kong, Traefik or HAProxy."),
    ],
    output: PolicyFile = None,
    server: Server = None,
) -> None:
    """Write the limits of a gateway's own config as a policy.

    Example: gateaudit policy import /etc/nginx/nginx.conf --output policy.yaml
    """
    from gateaudit.audit.loading import parse_policy
    from gateaudit.cli.destinations import check_writable
    from gateaudit.policies.gateways.registry import import_config
    from gateaudit.policies.gateways.writing import notes_of, policy_text

    imported = import_config(configs, server)
    check_writable([output], imported.files, None)
    text = policy_text(imported)
    limits = counted(len(parse_policy(text, "the imported policy").active_limits), "limit")
    write(output or Path("-"), text)
    for each in notes_of(imported):
        note(each)
    note(f"wrote {output}: {limits}" if output else f"imported {limits}")


@app.command()
def export(
    into: Annotated[
        list[Path],
        typer.Option(metavar="CONFIG", help="The gateway's config. Repeat it for further files."),
    ],
    name: Annotated[str | None, typer.Argument(metavar="[P]", help="The changed policy.")] = None,
    policy: PolicyName = "default",
    edits: Edits = None,
    server: Server = None,
) -> None:
    """Print the diff that makes a gateway's config enforce a policy. No file is changed.

    Apply it with `patch -p1` in the config's folder.

    Example: gateaudit policy export policy.yaml --set api.rate=20/second --into nginx.conf
    """
    from gateaudit.audit.loading import VOCABULARY, load_policy
    from gateaudit.policies.gateways.export import edits_for
    from gateaudit.policies.gateways.patch import diff_of, exact_text
    from gateaudit.policies.gateways.registry import import_config
    from gateaudit.replay.whatif.edits import edit_policy

    imported = import_config(into, server, exact_text)
    is_unnamed = not name and policy == "default"
    wanted = edit_policy(load_policy(into[0] if is_unnamed else name or policy), edits or ())
    changes, notes = edits_for(wanted, imported, VOCABULARY.algorithms, exact_text)
    diff = diff_of(changes, into[0].parent)
    sys.stdout.buffer.write(diff)
    sys.stdout.buffer.flush()
    for each in notes if diff else [f"{into[0]} already has these limits"]:
        note(each)
