"""Getting logs ready for a policy: into a store that stays, or into one for this run alone."""

import tempfile
from collections.abc import Iterable, Iterator, Sequence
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
from gateaudit.ingest.upkeep import Notify, up_to_date
from gateaudit.policies.model import Policy
from gateaudit.store.plan import Capture, Probe, ReadOptions
from gateaudit.store.schema import DEFAULT_STORE
from gateaudit.store.snapshot import Snapshot


def capture_for(policy: Policy, *, rules: bool = True) -> Capture:
    """What ingest must keep for this policy. Without `rules`, only what the replay reads."""
    matches = [m for each in policy.limits for m in each.matches()]
    enabled = [
        e for e in rules_of(policy).values() if e.enabled and (policy.api or not e.judges_api)
    ]
    probes = {probe for each in policy.limits for probe in each.probes()}
    probes |= set(policy.identity.probes().values())
    if rules:
        matches += [*policy.audit.exclude, *(each.match for each in policy.waivers if each.match)]
        matches += [match for rule in enabled for match in rule.matches()]
        probes |= {probe for rule in enabled for probe in rule.probes(policy)}
    probes |= {probe for match in matches for probe in match.probes()}
    secrets = frozenset(secret for rule in enabled for secret in rule.secrets())
    return Capture(
        frozenset(probes), secrets, bodies=rules or any("body" in each.column for each in probes)
    )


def capture_for_store(policies: Iterable[Policy]) -> Capture:
    """What these policies need, and what the presets do, so that any of them works later."""
    own = reduce(Capture.__or__, map(capture_for, presets()))
    # A preset may leave a rule off for its user to fill in.
    waiting = (rule.probes(each) for each in presets() for rule in rules_of(each).values())
    # A search also finds the id that a client gave its request.
    own |= Capture(frozenset({Probe("request_header", "hash", ("X-Request-Id",))}).union(*waiting))
    # Until a preset is chosen, a request id that looks like its account numbers is just an id.
    own = replace(own, secrets=frozenset(replace(e, spares_ids=e.standalone) for e in own.secrets))
    return reduce(Capture.__or__, map(capture_for, policies), own)


def with_defaults(options: ReadOptions | None, policies: Sequence[Policy]) -> ReadOptions:
    """Where the options say nothing, the `logs` of the first policy that does."""
    own = options or ReadOptions()
    given = [own.log_format] if isinstance(own.log_format, str) else own.log_format or ()
    stated = list(dict.fromkeys(each.logs.format for each in policies if each.logs.format))
    if stated[1:] and all(len(e) == 1 and e[0].startswith("log_format ") for e in stated):
        # Of two versions of an nginx config, either may have written the log.
        stated = [("\n".join(each[0] for each in stated),)]
    defaults = {
        name: next(
            (
                e
                for e in (getattr(own, name), *(getattr(p.logs, name) for p in policies))
                if e is not None
            ),
            None,
        )
        for name in ("timezone", "trusted_proxies")
    }
    return replace(own, log_format=(*(stated[0] if stated else ()), *given) or None, **defaults)


def ingest_logs(
    logs: Sequence[Log],
    store: str | Path = DEFAULT_STORE,
    *,
    policies: Sequence[Policy] = (),
    options: ReadOptions | None = None,
    time_range: TimeRange | None = None,
    progress: Progress | None = None,
    workers: Workers | None = None,
) -> Ingested:
    plan, options = capture_for_store(policies), with_defaults(options, policies)
    return ingest(
        logs, store, options, plan, time_range=time_range, progress=progress, workers=workers
    )


def store_for(policies: Iterable[Policy], store: str | Path, notify: Notify | None = None) -> Path:
    """The store, with the policies' secrets masked in it, so that no output can show them."""
    return up_to_date(store, reduce(Capture.__or__, map(capture_for, policies), Capture()), notify)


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
    notify: Notify | None = None,
    workers: Workers | None = None,
) -> Iterator[Snapshot]:
    """With logs and no store, a temporary one is used, which holds only what `policies` need.

    With neither, the logs are those that a policy names, or else the default store is opened.
    `limits_only` leaves bodies and headers out of it, which is quicker when no rule will run.
    """
    if not logs and store is None:
        logs = next((each.logs.paths for each in policies if each.logs.paths), ())
    ingested, temporary = Ingested(), bool(logs) and store is None
    with ExitStack() as stack:
        if temporary:
            store = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="gateaudit-")))
            plan = capture_for_store(())
            if policies:
                needs = (capture_for(each, rules=not limits_only) for each in policies)
                plan = reduce(Capture.__or__, needs, Capture(secrets=plan.secrets, bodies=False))
            options = with_defaults(options, policies)
            ingested = ingest(
                logs, store, options, plan, temporary=True, progress=progress, workers=workers
            )
        elif logs and store is not None:
            ingested = ingest_logs(
                logs, store, policies=policies, options=options, progress=progress, workers=workers
            )
        else:
            store = store_for(policies, store or DEFAULT_STORE, notify)
        if notify:
            for each in ingested.notes:
                notify(each)
        yield stack.enter_context(
            Snapshot(store, time_range, ingested.manifest, temporary=temporary)
        )
