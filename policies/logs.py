"""Getting logs ready for a policy: into a store that stays, or into one for this run alone."""

import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import reduce
from pathlib import Path

from gateaudit.ingest.capture.plan import Capture, ReadOptions
from gateaudit.ingest.inputs import Log
from gateaudit.ingest.reading import Progress
from gateaudit.ingest.run import Ingested, ingest
from gateaudit.ingest.store.schema import DEFAULT_STORE
from gateaudit.ingest.store.snapshot import Snapshot
from gateaudit.ingest.store.window import Window
from gateaudit.ingest.workers import Workers
from gateaudit.policies.loader import load_policy, preset_names
from gateaudit.policies.model import Policy


def capture_for_store(policies: Iterable[Policy]) -> Capture:
    """What the presets need, so that any of them works later, and what these policies add."""
    every = [*map(load_policy, preset_names()), *policies]
    return reduce(Capture.__or__, (each.capture() for each in every))


def ingest_logs(
    logs: Sequence[Log],
    store: str | Path = DEFAULT_STORE,
    *,
    policies: Iterable[Policy] = (),
    options: ReadOptions | None = None,
    window: Window | None = None,
    progress: Progress | None = None,
    workers: Workers | None = None,
) -> Ingested:
    options = replace(options or ReadOptions(), capture=capture_for_store(policies))
    return ingest(logs, store, options, window=window, progress=progress, workers=workers)


@contextmanager
def open_logs(
    logs: Sequence[Log] = (),
    store: str | Path | None = None,
    *,
    policies: Sequence[Policy] = (),
    options: ReadOptions | None = None,
    window: Window | None = None,
    limits_only: bool = False,
    progress: Progress | None = None,
    notify: Callable[[str], None] | None = None,
    workers: Workers | None = None,
) -> Iterator[Snapshot]:
    """With logs and no store, a temporary one is used, which holds only what `policies` need.

    `limits_only` leaves bodies and headers out of it, which is quicker when no rule will run.
    """
    ingested, temporary = Ingested(), bool(logs) and store is None
    with ExitStack() as stack:
        if temporary:
            store = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="gateaudit-")))
            capture = capture_for_store(())
            if policies:
                masks = Capture(secrets=capture.secrets, bodies=False)
                capture = reduce(
                    Capture.__or__, (p.capture(rules=not limits_only) for p in policies), masks
                )
            options = replace(options or ReadOptions(), capture=capture)
            ingested = ingest(
                logs, store, options, temporary=True, progress=progress, workers=workers
            )
        elif logs and store is not None:
            ingested = ingest_logs(
                logs, store, policies=policies, options=options, progress=progress, workers=workers
            )
        if notify:
            for each in ingested.notes:
                notify(each)
        yield stack.enter_context(Snapshot(store or DEFAULT_STORE, window, verify=not temporary))
