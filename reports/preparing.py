"""Bringing a store's saved results up to date, so that the next audit or dashboard is quick."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from gateaudit.audit.run import audit
from gateaudit.policies.model import Policy
from gateaudit.policies.view import View
from gateaudit.reports.questions import traffic
from gateaudit.reports.questions.summary import summary
from gateaudit.reports.questions.usage import Usage
from gateaudit.store.snapshot import Snapshot

_REST = 20
"""While logs are followed, it rests this many times as long as it last worked."""


def keeper(store: Path, policy: Policy) -> Callable[[], None]:
    """To call after each ingest."""
    due = 0.0

    def keep_current() -> None:
        nonlocal due
        if (start := time.monotonic()) >= due:
            with Snapshot(store, verify=False) as snapshot:
                if snapshot.saved:
                    _work_ahead(View(snapshot, policy))
            due = start + (1 + _REST) * (time.monotonic() - start)

    return keep_current


def _work_ahead(view: View) -> None:
    """What `audit`, `summary` and the dashboard's first page ask."""
    with ThreadPoolExecutor(1) as pool:
        audited = pool.submit(audit, view.snapshot, view.policy)
        summary(view.snapshot, view.policy)
        traffic.totals(view)
        traffic.timeline(view, traffic.CHART_BUCKETS)
        Usage.of(view)
        audited.result()
