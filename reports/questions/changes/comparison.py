"""All changes between two sets of requests, and whether they fail a job."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from datetime import datetime
from functools import cache, partial
from typing import get_args

from gateaudit.audit.run import Examination
from gateaudit.audit.verdicts import exit_code_of
from gateaudit.core.errors import InputError
from gateaudit.core.yaml_document import suggest
from gateaudit.policies.model import Policy
from gateaudit.policies.routes.known import KnownRoutes
from gateaudit.policies.routes.routing import learned
from gateaudit.policies.rule_settings import SEVERITIES
from gateaudit.reports.questions.changes.fields import field_changes
from gateaudit.reports.questions.changes.findings import Findings, finding_changes
from gateaudit.reports.questions.changes.routes import Routes
from gateaudit.reports.questions.changes.sides import LEAST_REQUESTS, sides_of
from gateaudit.reports.results.base import LogResult
from gateaudit.reports.results.diff import Change, DiffResult, Kind, NotCompared
from gateaudit.store.health import health_of
from gateaudit.store.snapshot import Snapshot

KINDS: tuple[Kind, ...] = get_args(Kind)
_OF_FIELDS: list[Kind] = ["field_removed", "type_changed", "field_added"]
_OF_ROUTES: list[Kind] = ["route_gone", "more_errors", "more_refusals", "route_added"]


def failing_on(given: Iterable[str]) -> set[str]:
    """Kinds and severities. A severity stands for those above it too."""
    wanted = {each.strip() for names in given for each in names.split(",")} - {"never"}
    choices = (*KINDS, *SEVERITIES, "any", "never")
    for each in wanted.difference(choices):
        raise InputError(f"--fail-on: unknown value; {suggest(each, choices)}")
    least = min(
        (n for n, e in enumerate(SEVERITIES) if wanted & {e, "any"}), default=len(SEVERITIES)
    )
    return wanted.intersection(KINDS) | set(SEVERITIES[least:])


def compare_at(
    snapshot: Snapshot, at: str | datetime, policy: Policy, fail_on: Iterable[str] = ()
) -> DiffResult:
    moment, failing = snapshot.moment(at, "--at"), failing_on(fail_on)
    old, new = snapshot.between(None, moment), snapshot.between(moment, None)
    with ThreadPoolExecutor(1) as pool:
        examined = cache(partial(pool.submit, Examination, snapshot, policy))
        return _compared(old, new, lambda _: examined(), policy, failing, snapshot)


def compare(
    old: Snapshot, new: Snapshot, policy: Policy, fail_on: Iterable[str] = ()
) -> DiffResult:
    failing = failing_on(fail_on)
    # What either log teaches holds for both, or a route would seem to go and another to come.
    policy = policy.knowing(KnownRoutes(frozenset(learned(old) + learned(new))))
    with ThreadPoolExecutor(2) as pool:
        return _compared(old, new, lambda e: pool.submit(Examination, e, policy), policy, failing)


def _compared(
    old: Snapshot,
    new: Snapshot,
    examine: Callable[[Snapshot], Future[Examination]],
    policy: Policy,
    failing: set[str],
    whole: Snapshot | None = None,
) -> DiffResult:
    about = {"old": old, "new": new}
    problems = [f"{name} side: {e}" for name, s in about.items() for e in health_of(s).problems]
    changes: list[Change] = []
    skipped: list[NotCompared] = []
    compared = too_quiet = 0
    if old.requests and new.requests:
        # The rules take longest, so all else is done while they run.
        examined = examine(old), examine(new)
        sides = sides_of(old, new, policy, whole)
        routes = Routes(*sides)
        fields, with_bodies = field_changes(*sides)
        changes = [*routes.changes(), *fields]
        DiffResult.model_rebuild()
        before, after = (each.result() for each in examined)
        changes += finding_changes(Findings(sides[0], before), Findings(sides[1], after))
        compared, too_quiet = len(routes.compared), routes.too_quiet
        skipped = list(_not_compared(old, new, compared, with_bodies))
        problems += _unproved(failing, skipped, old, new) if failing else []
    changes.sort(key=_worst_first)
    failed = any(failing & {each.kind, each.severity} for each in changes)
    return DiffResult.model_validate(
        {
            **{
                n: {**LogResult.about(s), "problems": health_of(s).problems}
                for n, s in about.items()
            },
            "policy": policy.name,
            "changes": changes,
            "routes_compared": compared,
            "routes_too_quiet": too_quiet,
            "not_compared": skipped,
            "problems": problems,
            "exit_code": exit_code_of(problems, failed=failed),
        }
    )


def _worst_first(change: Change) -> tuple[object, ...]:
    rank = -SEVERITIES.index(change.severity), KINDS.index(change.kind), -change.requests
    return (*rank, change.route or "", change.text)


def _not_compared(old: Snapshot, new: Snapshot, routes: int, bodies: int) -> Iterator[NotCompared]:
    def lacking(column: str) -> str | None:
        sides = [name for name, e in (("old", old), ("new", new)) if column not in e.columns]
        return (
            None
            if not sides
            else "neither side has"
            if sides[1:]
            else f"the {sides[0]} side has no"
        )

    if who := lacking("status"):
        yield NotCompared(kinds=[*_OF_ROUTES, "slower"], reason=f"{who} statuses")
    elif not routes:
        reason = f"no route has {LEAST_REQUESTS} requests on both sides"
        yield NotCompared(kinds=[*_OF_ROUTES, "slower"], reason=reason)
    elif who := lacking("duration_ms"):
        yield NotCompared(kinds=["slower"], reason=f"{who} request times")
    if not bodies:
        who = lacking("response_shape")
        reason = f"{who} JSON bodies" if who else "no route has enough JSON bodies on both sides"
        yield NotCompared(kinds=_OF_FIELDS, reason=reason)


def _unproved(
    failing: set[str], skipped: list[NotCompared], old: Snapshot, new: Snapshot
) -> list[str]:
    """A job must not pass on what it names, on what only the old log shows, or on nothing."""
    lost = old.columns - new.columns
    found = []
    for each in skipped:
        column = "response_shape" if each.kinds == _OF_FIELDS else "duration_ms"
        is_basic = "route_gone" in each.kinds or column in lost
        if failing.intersection(each.kinds) or (is_basic and failing.intersection(SEVERITIES)):
            found.append(f"{', '.join(each.kinds)} could not be checked: {each.reason}")
    return found
