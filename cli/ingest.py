"""`gateaudit ingest`"""

from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from typing import Annotated

import typer

from gateaudit.cli.options import Format, LogOptions, PolicyName, finish, with_shared_options
from gateaudit.cli.output import note, show
from gateaudit.core.errors import InputError
from gateaudit.store.schema import DEFAULT_STORE


@with_shared_options
def ingest(
    source: LogOptions,
    policy: PolicyName = "default",
    follow: Annotated[
        bool, typer.Option("--follow", help="Keep up with the logs until Ctrl-C.")
    ] = False,
    form: Format = "text",
) -> None:
    """Add logs to a store. Safe to repeat: only what is new is added.

    With --policy, it also masks that policy's patterns in the requests already stored, and on a
    large store does the work of the next audit ahead.

    Example: gateaudit ingest '/var/log/nginx/access.log*' --store .gateaudit
    """
    from gateaudit.audit.loading import load_policy
    from gateaudit.audit.opening import ingest_logs
    from gateaudit.cli.progress import progress_bar
    from gateaudit.cli.reading import range_of, read_options, workers_of
    from gateaudit.ingest.follow import Follower
    from gateaudit.ingest.inputs import Log
    from gateaudit.ingest.reading import Progress
    from gateaudit.ingest.run import Ingested
    from gateaudit.reports.preparing import keeper
    from gateaudit.reports.results.ingest import IngestResult
    from gateaudit.reports.store import ingest_document
    from gateaudit.store.health import health_of
    from gateaudit.store.manifest import read_manifest
    from gateaudit.store.snapshot import Snapshot

    store, policies = source.store or DEFAULT_STORE, [load_policy(policy, source.openapi)]
    source = replace(source, logs=source.logs or list(policies[0].logs.paths))
    if (not source.logs and (follow or policy == "default")) or (follow and "-" in source.files):
        raise InputError("give the log files to ingest" + (" and follow" if follow else ", or -"))
    if not source.logs:
        read_manifest(store)
    with workers_of(source) as workers, ExitStack() as stack:
        changes = (
            stack.enter_context(closing(Follower(source.files, store, note))) if follow else ()
        )

        def run(logs: Sequence[Log], progress: Progress | None = None) -> Ingested:
            return ingest_logs(
                logs,
                store,
                policies=policies,
                options=read_options(source),
                time_range=range_of(source),
                progress=progress,
                # A file that is held open can only be read by this process.
                workers=None if any(getattr(e, "descriptor", None) for e in logs) else workers,
            )

        keep_current = keeper(store, policies[0]) if policy != "default" else lambda: None
        with progress_bar(source.files) as progress:
            total = run(source.files, progress)
        keep_current()
        with suppress(KeyboardInterrupt):
            for logs in changes:
                try:
                    total = total.then(run(logs))
                    keep_current()
                except InputError as error:
                    note(str(error))
    with Snapshot(store, verify=False) as snapshot:
        for each in (*total.notes, *health_of(snapshot).notes):
            note(each)
        result = IngestResult.of(total, snapshot)
        show(form, lambda: ingest_document(total, snapshot), lambda: result)
    finish(result.problems)
