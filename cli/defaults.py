"""Filling the options that were not given from a policy's `logs`."""

from pathlib import Path
from typing import Any

from gateaudit.audit.loading import load_policy
from gateaudit.audit.opening import ingest_logs
from gateaudit.cli.output import note
from gateaudit.cli.progress import progress_bar


def with_log_defaults(options: dict[str, Any], name: str, store: Path | None) -> dict[str, Any]:
    """`store` is the default one of a command that takes no logs, and is brought up to date."""
    policy = load_policy(name, options.get("openapi"))
    for each in policy.notes:
        note(each)
    paths, filled = list(policy.logs.paths), dict[str, Any]()
    if "logs" in options and not options["logs"] and not options["store"]:
        filled["logs"] = paths or None
    elif paths and store:
        with progress_bar(paths) as progress:
            ingested = ingest_logs(paths, store, policies=[policy], progress=progress)
        for each in ingested.notes:
            note(each)
    return options | filled | {"timezone": options["timezone"] or policy.logs.timezone}
