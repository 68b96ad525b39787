"""Getting logs ready for a policy: into a store that stays, or into one for this run alone."""

import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import reduce
from pathlib import Path

from gateaudit.audit.loading import presets
from gateaudit.audit.rules.base import rules_of
from gateaudit.core.times import TimeRange
from gateaudit.core.workers import Workers
from gateaudit.ingest.inputs import Log
from gateaudit.ingest.reading import Progress
from gateaudit.ingest.run import Ingested, ingest
from gateaudit.policies.model import Policy
from gateaudit.store.plan import Capture, ReadOptions
from gateaudit.store.schema import DEFAULT_STORE
from gateaudit.store.snapshot import Snapshot


def capture_for(policy: Policy, *, rules: bool = True) -> Capture:
    """What ingest must keep for this policy. Without `rules`, only what the replay reads."""
    matches = [m for each in policy.limits for m in (each.match, *(c.match for c in each.cost))]
    enabled = [each for each in rules_of(policy).values() if each.enabled]
    probes = set()
    if rules:
        matches += [*policy.audit.exclude, *(each.match for each in policy.waivers if each.match)]
        matches += [match for rule in enabled for match in rule.matches()]
        probes = {probe for rule in enabled for probe in rule.probes(policy)}
    probes |= {probe for match in matches for probe in match.probes()}
    secrets = frozenset(secret for rule in enabled for secret in rule.secrets())
    return Capture(frozenset(probes), secrets, bodies=rules or bool(probes))


def capture_for_store(policies: Iterable[Policy]) -> Capture:
    """What the presets need, so that any of them works later, and what these policies add."""
    return reduce(Capture.__or__, map(capture_for, [*presets(), *policies]))


def ingest_logs(
    logs: Sequence[Log],
    store: str | Path = DEFAULT_STORE,
    *,
    policies: Iterable[Policy] = (),
    options: ReadOptions | None = None,
    time_range: TimeRange | None = None,
    progress: Progress | None = None,
    workers: Workers | None = None,
) -> Ingested:
    options = replace(options or ReadOptions(), capture=capture_for_store(policies))
    return ingest(logs, store, options, time_range=time_range, progress=progress, workers=workers)


@contextmanager
def open_snapshot(
    logs: Sequence[Log] = (),
    store: str | Path | None = None,
    *,
    policies: Sequence[Policy] = (),
    options: ReadOptions | None = None,
    time_range: TimeRange | None = None,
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
                    Capture.__or__, (capture_for(p, rules=not limits_only) for p in policies), masks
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
        yield stack.enter_context(
            Snapshot(store or DEFAULT_STORE, time_range, verify=not temporary)
        )
