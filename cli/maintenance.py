"""`gateaudit export` and `gateaudit prune`"""

import re
import sys
from pathlib import Path
from typing import Annotated

import typer

from gateaudit.cli.choosing import CallerName, caller_given
from gateaudit.cli.options import Narrowing, PolicyName, StoreFolder, finish, with_shared_options
from gateaudit.cli.output import emit, note
from gateaudit.core.errors import InputError
from gateaudit.policies.default_file import default_policy
from gateaudit.reports.document import cell, counted
from gateaudit.reports.escaping import printable
from gateaudit.store.schema import DEFAULT_STORE


@with_shared_options
def export(
    narrowing: Narrowing,
    file: Annotated[Path, typer.Argument(metavar="F.duckdb", help="The database to write.")],
    store: StoreFolder = DEFAULT_STORE,
    caller: CallerName = None,
    policy: PolicyName = "default",
) -> None:
    """Write a store as one DuckDB file.

    Example: gateaudit export march.duckdb --since 2026-03-01 --until 2026-04-01
    """
    from gateaudit.audit.choosing import of_caller
    from gateaudit.audit.loading import load_policy
    from gateaudit.audit.opening import store_for
    from gateaudit.cli.destinations import check_writable
    from gateaudit.cli.reading import range_of
    from gateaudit.store.export import export as run_export
    from gateaudit.store.health import health_of
    from gateaudit.store.snapshot import Snapshot

    loaded, caller = load_policy(policy), caller_given(caller, ())
    check_writable([file], list(map(Path, loaded.files)), store)
    with Snapshot(store_for([loaded], store, note), range_of(narrowing)) as everyone:
        snapshot = of_caller(everyone, loaded, caller)
        run_export(snapshot, file)
        whose = f" {printable(snapshot.chosen.label)}" if snapshot.chosen else ""
        emit(f"Exported {counted(snapshot.requests, 'request')}{whose}\n")
        finish(health_of(snapshot).damage)


def prune(
    before: Annotated[
        str | None, typer.Option(metavar="TIME", help="A time, or an age such as 30d or 6mo.")
    ] = None,
    source: Annotated[
        str | None, typer.Option(metavar="FILE", help="Remove this one log, as reports name it.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would go.")] = False,
    yes: Annotated[
        bool, typer.Option("--yes", help="Go ahead even if nothing would be left.")
    ] = False,
    store: StoreFolder = DEFAULT_STORE,
    timezone: Annotated[
        str | None, typer.Option(metavar="ZONE", help="If TIME states none. [default: UTC]")
    ] = None,
) -> None:
    """Delete old requests for good, or remove one log from a store.

    Example: gateaudit prune --before 30d --dry-run
    """
    from gateaudit.audit.loading import load_policy
    from gateaudit.core.times import parse_time
    from gateaudit.ingest.upkeep import up_to_date
    from gateaudit.store import pruning

    def approve(outcome: pruning.Pruning) -> bool:
        if dry_run or outcome.remaining or not outcome.deleted or yes:
            return not dry_run
        question = f"this would delete all {counted(outcome.deleted, 'request')} of the store"
        if not sys.stdin.isatty() or not typer.confirm(
            f"{question.capitalize()}. Go on?", err=True
        ):
            raise InputError(f"{question}; nothing was deleted. Pass --yes if that is meant")
        return True

    if (before is None) == (source is None):
        raise InputError("give either --before or --source")
    if age := re.fullmatch(r"([\d.]+) ?[mM]( ago)?", (before or "").strip()):
        raise InputError(
            f"--before {before} could be minutes or months: write {age[1]}min or {age[1]}mo"
        )
    limit = None
    if before is not None:
        limit = parse_time(
            before, timezone or load_policy(default_policy()).logs.timezone, "--before"
        )
    up_to_date(store, notify=note)
    if limit:
        outcome, which = pruning.prune(store, limit, approve), f"from before {cell(limit)} UTC"
    else:
        outcome, which = (
            pruning.remove_source(store, source or "", approve),
            f"of {printable(source or '')}",
        )
    verb = "Would delete" if dry_run else "Deleted"
    emit(f"{verb} {counted(outcome.deleted, 'request')} {which}, leaving {outcome.remaining:,}\n")
