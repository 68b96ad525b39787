"""`gateaudit ingest`"""

from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated

import typer

from gateaudit.cli.options import (
    Format,
    Logs,
    PolicyName,
    finish,
    with_shared_options,
)
from gateaudit.cli.output import note, progress_bar, show
from gateaudit.ingest.errors import InputError
from gateaudit.ingest.store.schema import DEFAULT_STORE


@with_shared_options
def ingest(
    source: Logs,
    policy: PolicyName = "default",
    follow: Annotated[
        bool, typer.Option("--follow", help="Keep up with the logs until Ctrl-C.")
    ] = False,
    form: Format = "text",
) -> None:
    """Add logs to a store. Safe to repeat: only what is new is added.

    Example: gateaudit ingest '/var/log/nginx/access.log*' --store .gateaudit
    """
    from gateaudit.ingest.follow import watch
    from gateaudit.ingest.inputs import Log
    from gateaudit.ingest.reading import Progress
    from gateaudit.ingest.run import Ingested
    from gateaudit.ingest.store.snapshot import Snapshot
    from gateaudit.policies.loader import load_policy
    from gateaudit.policies.logs import ingest_logs
    from gateaudit.reports.store import ingest_document, ingest_json

    if not source.logs or (follow and "-" in source.logs):
        raise InputError("give the log files to ingest" + (" and follow" if follow else ", or -"))
    store, policies = source.store or DEFAULT_STORE, [load_policy(policy)]
    with source.workers() as workers:

        def run(logs: Sequence[Log], progress: Progress | None = None) -> Ingested:
            return ingest_logs(
                logs,
                store,
                policies=policies,
                options=source.read_options(),
                window=source.window(),
                progress=progress,
                workers=workers,
            )

        with progress_bar(source.files) as progress:
            total = run(source.files, progress)
        with suppress(KeyboardInterrupt):
            for logs in watch(source.files, store) if follow else ():
                try:
                    total = total.then(run(logs))
                except InputError as error:
                    note(str(error))
    with Snapshot(store, verify=False) as snapshot:
        for each in (*total.notes, *snapshot.notes):
            note(each)
        problems = snapshot.problems_of(total.sources)
        show(
            form,
            lambda: ingest_document(total, snapshot),
            lambda: ingest_json(total, snapshot, problems),
        )
    finish(problems)
