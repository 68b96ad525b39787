"""`gateaudit init`"""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from gateaudit.cli.options import LogOptions, Server, with_shared_options
from gateaudit.cli.output import emit, note, write
from gateaudit.core.errors import InputError
from gateaudit.policies.default_file import DEFAULT_FILE


@with_shared_options
def init(
    source: LogOptions,
    gateway: Annotated[
        list[Path] | None,
        typer.Option(metavar="F", help="The gateway's config. Repeat it for further files."),
    ] = None,
    server: Server = None,
    force: Annotated[bool, typer.Option("--force", help="Replace gateaudit.yaml.")] = False,
) -> None:
    """Write a first gateaudit.yaml, after which the other commands need no options.

    Without --gateway, the limits are inferred from the log's refusals.

    Example: gateaudit init /var/log/nginx/access.log --gateway /etc/nginx/nginx.conf
    """
    from gateaudit.audit.loading import load_policy, parse_policy
    from gateaudit.cli.destinations import check_writable, inputs_of
    from gateaudit.cli.reading import opened
    from gateaudit.policies.gateways.registry import import_config
    from gateaudit.policies.gateways.writing import notes_of
    from gateaudit.policies.openapi.operations import api_in_file
    from gateaudit.policies.routes.routing import learned
    from gateaudit.replay.whatif.infer import infer
    from gateaudit.reports.document import Block, counted, to_text
    from gateaudit.reports.setup import Draft, fit_blocks, logging_blocks
    from gateaudit.reports.store import extent_line

    if DEFAULT_FILE.exists() and not force:
        raise InputError(f"{DEFAULT_FILE} is already there; pass --force to replace it")
    imported = import_config(gateway, server) if gateway else None
    check_writable(
        [DEFAULT_FILE], [*inputs_of(source), *(imported.files if imported else ())], None
    )
    logs = _log_defaults(source, imported.logs if imported else {})
    api = None if source.openapi is None else api_in_file(source.openapi)
    draft = Draft(logs, imported, source.openapi)
    policy = parse_policy(draft.text, str(DEFAULT_FILE), api)
    blocks: list[Block] = []
    if source.logs or source.store:
        with opened(source, [policy]) as (snapshot, _):
            blocks.append(f"The log has {extent_line(snapshot)}.")
            if not api and (routes := learned(snapshot)):
                draft = replace(draft, routes=routes)
                blocks.append(
                    f"Learned {counted(len(routes), 'route')}: check them under `routes`."
                )
            if not imported and snapshot.requests:
                found = infer(snapshot, load_policy())
                draft = replace(draft, inferred=found.best)
                blocks += [] if found.best else [f"No limit was inferred: {found.notes[0]}."]
            policy = parse_policy(draft.text, policy.name, api)
            blocks += fit_blocks(snapshot, policy) if policy.active_limits else ()
            blocks += logging_blocks(snapshot, policy)
    write(DEFAULT_FILE, draft.text)
    for each in notes_of(imported) if imported else ():
        note(each)
    limits = counted(len(policy.active_limits), "limit")
    emit(to_text([f"Wrote {DEFAULT_FILE}, with {limits}.", *blocks]))


def _log_defaults(source: LogOptions, of_gateway: dict[str, object]) -> dict[str, object]:
    formats = [*filter(None, [of_gateway.get("format")]), *(source.log_format or ())]
    given = {
        "paths": [each for each in source.files if each != "-"] or None,
        "format": formats if formats[1:] else next(iter(formats), None),
        "timezone": source.timezone,
        "trusted_proxies": source.trusted_proxies,
    }
    stated = {key: value for key, value in given.items() if value is not None}
    return stated | {key: value for key, value in of_gateway.items() if key not in stated}
