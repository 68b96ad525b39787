"""Telling a user which of their limits, matches and callers selected no request at all."""

from collections.abc import Iterator

from gateaudit.core.sql import TRUE, Sql
from gateaudit.policies.match import Match, matches_in
from gateaudit.policies.matching import matching
from gateaudit.policies.view import View
from gateaudit.store.hashing import fingerprint_of

_MOST_NAMED = 5


def idle_settings(view: View, *, limits_only: bool = False) -> list[str]:
    """Notes on them. Such a setting is often a slip, and then its silence proves nothing."""
    if not view.snapshot.requests:
        return []
    tests = dict(_limits(view)) | ({} if limits_only else dict(_audit_matches(view)))
    notes = [f"{name} selected no request" for name in _never_true(view, tests)]
    notes += [
        f"identity.{name} was found in no request"
        for name, probe in view.policy.identity.probes().items()
        if view.snapshot.probe(probe).is_absent
    ]
    if absent := _absent_callers(view):
        more = f" and {len(absent) - _MOST_NAMED:,} more" if absent[_MOST_NAMED:] else ""
        notes.append(f"no request is from the callers {', '.join(absent[:_MOST_NAMED])}{more}")
    return notes


def _never_true(view: View, tests: dict[str, Sql]) -> list[str]:
    asked = {name: each for name, each in tests.items() if not each.is_always(True)}
    if not asked:
        return []
    columns = {f"test{position}": each for position, each in enumerate(asked.values())}
    anywhere = ", ".join(f"bool_or({name}) AS {name}" for name in columns)
    parts = view.rolled_up_from(columns, anywhere)
    found = view.database.row(f"SELECT {anywhere} FROM {parts}")
    return [name for name, holds in zip(asked, found.values(), strict=True) if not holds]


def _limits(view: View) -> Iterator[tuple[str, Sql]]:
    policy = view.policy
    for limit, earlier in policy.with_shadows(lambda each: matching(view, each.match)):
        own = matching(view, limit.match) & (TRUE if earlier is None else earlier.is_not_true())
        if limit.match == Match() or limit.match not in policy.preset_matches:
            yield f"the limit '{limit.name}'", own.is_true()
        for place, match in matches_in(limit.cost, "cost"):
            if match not in policy.preset_matches:
                yield (
                    f"{place} of the limit '{limit.name}'",
                    (own & matching(view, match)).is_true(),
                )


def _audit_matches(view: View) -> Iterator[tuple[str, Sql]]:
    policy = view.policy
    parts = {f"rules.{name}": rule for name, rule in policy.rules.items() if rule.enabled}
    for name, settings in (parts | {"audit": policy.audit, "waivers": policy.waivers}).items():
        for place, match in matches_in(settings, name):
            yield place, TRUE if match in policy.preset_matches else matching(view, match).is_true()


def _absent_callers(view: View) -> list[str]:
    if not (callers := view.policy.callers):
        return []
    if not all(each.is_by_caller or each.key == ("ip",) for each in view.policy.active_limits):
        # Such a limit takes overrides for values of its own key, which no column has.
        callers = {key: each for key, each in callers.items() if not each.limits}
    columns = "caller, caller_id, token, client_ip"
    parts = view.rolled_up(columns, adding={})
    seen = view.database.arrow(f"SELECT DISTINCT unnest([{columns}]) FROM {parts}")
    names = set(seen[0].to_pylist())
    return [key for key in callers if not names & {key, fingerprint_of(key)}]
