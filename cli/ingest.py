"""`gateaudit ingest`"""

import time
from typing import Annotated

import typer

from gateaudit.cli.options import (
    DEFAULT_STORE,
    Format,
    Logs,
    PolicyName,
    finish,
    with_shared_options,
)
from gateaudit.cli.output import note, progress_bar, show
from gateaudit.ingest.errors import InputError

FOLLOW_INTERVAL_S = 1.0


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
    from gateaudit.ingest.run import Ingested
    from gateaudit.ingest.store.snapshot import Snapshot
    from gateaudit.policies.loader import load_policy
    from gateaudit.policies.logs import ingest_logs
    from gateaudit.reports.store import ingest_document, ingest_json

    if not source.logs or (follow and "-" in source.logs):
        raise InputError("give the log files to ingest" + (" and follow" if follow else ", or -"))
    store, policies = source.store or DEFAULT_STORE, [load_policy(policy)]
    with source.workers() as workers:

        def run(*, quietly: bool) -> Ingested:
            with progress_bar([] if quietly else source.files) as progress:
                return ingest_logs(
                    source.files,
                    store,
                    policies=policies,
                    options=source.read_options(),
                    window=source.window(),
                    progress=progress,
                    workers=workers,
                )

        total = run(quietly=False)
        try:
            while follow:
                time.sleep(FOLLOW_INTERVAL_S)
                try:
                    total = total.then(run(quietly=True))
                except InputError as error:
                    # During rotation a file is missing for a moment.
                    note(str(error))
        except KeyboardInterrupt:
            note("stopped following")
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
