"""Recovering the limits that a gateway really enforced from the refusals in its log."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from gateaudit.core.sql import column
from gateaudit.core.units import SECOND
from gateaudit.policies.limits import Limit
from gateaudit.policies.model import Policy
from gateaudit.policies.view import View
from gateaudit.replay.algorithms.registry import new_limit
from gateaudit.replay.whatif.inference.advertised import as_advertised, share_told_alike
from gateaudit.replay.whatif.inference.guesses import GOOD_ERROR_SHARE, Guess, Guesses
from gateaudit.replay.whatif.inference.search import Search
from gateaudit.replay.whatif.simulate import Agreement, simulate
from gateaudit.store.schema import LIMITER
from gateaudit.store.snapshot import Snapshot

LEAST_REFUSALS = 20
LEAST_AGREEMENT = 0.95
MOST_WRONG_SHARE = 0.25
"""Of the logged refusals: how many a fit may miss, and how many more it may add."""

_USUAL_STATUSES = (429, 503)
_RUNNERS_UP = 3
_ONE_CALLER = "it fits this caller: others may be under another limit"


@dataclass(frozen=True)
class Inference:
    refusals: int
    best: Guess | None = None
    """None when there are too few refusals, or nothing fits them."""
    runners_up: list[Guess] = field(default_factory=list)
    differences: list[str] = field(default_factory=list)
    """Between the declared limits and the enforced ones."""
    declared: Agreement | None = None
    notes: list[str] = field(default_factory=list)


def infer(
    snapshot: Snapshot, blank: Policy, declared: Policy | None = None, status: int | None = None
) -> Inference:
    """Guesses are made by adding limits to `blank`, and compared with those of `declared`."""
    if declared:
        blank = blank.with_limits(identity=declared.identity)
    found = _inferred(snapshot, blank, status)
    if snapshot.chosen and found.refusals >= LEAST_REFUSALS:
        found = _among_everyone(snapshot, found, _inferred(snapshot.everyone, blank, status))
    return _beside_declared(snapshot, found, found.best, declared) if found.best else found


def _among_everyone(chosen: Snapshot, own: Inference, shared: Inference) -> Inference:
    """Others may have used up a caller's limit, so each guess is replayed with their requests."""
    guesses = (e for found in (shared, own) for e in (found.best, *found.runners_up) if e)
    policies = {each.policy.limits_key: each.policy for each in guesses}
    judged = [Guess(each, simulate(chosen, each).agreement) for each in policies.values()]
    ranked = sorted(judged, key=lambda each: each.agreement.errors)
    # One caller cannot show whom else a limit counts, so what fits everyone wins a close call.
    is_shared = bool(shared.best) and _fits(judged[0].agreement)
    is_shared = is_shared and not _is_clearly_worse(judged[0].agreement, ranked[0].agreement)
    best = judged[0] if is_shared else next(iter(ranked), None)
    if best is None or not _fits(best.agreement):
        note = "nothing fits: no limit that was tried explains this caller's refusals"
        return Inference(own.refusals, None, ranked[:_RUNNERS_UP], notes=[note])
    met = _without_idle_limits(chosen, best)
    notes = shared.notes if is_shared else own.notes if own.best else []
    notes = notes if is_shared and met is best else [_ONE_CALLER, *notes]
    others = [each for each in ranked if each is not best and each.policy != met.policy]
    return Inference(own.refusals, met, others[:_RUNNERS_UP], notes=notes)


def _without_idle_limits(chosen: Snapshot, guess: Guess) -> Guess:
    """Leaves out each limit that this caller's refusals do not need."""
    for limit in () if guess.policy.callers else guess.policy.limits:
        if others := [each for each in guess.policy.limits if each.name != limit.name]:
            fewer = guess.policy.with_limits(*others)
            if (agreement := simulate(chosen, fewer).agreement).errors <= guess.agreement.errors:
                guess = Guess(fewer, agreement)
    return guess


def _is_clearly_worse(own: Agreement, other: Agreement) -> bool:
    return own.errors > max(1.5 * other.errors, GOOD_ERROR_SHARE * own.observed)


def _inferred(snapshot: Snapshot, blank: Policy, status: int | None) -> Inference:
    kinds = _kinds_of_refusal(snapshot, blank, status)
    enough = [(view, count) for view, count in kinds if count >= LEAST_REFUSALS]
    if not enough:
        most = max(count for _, count in kinds)
        return Inference(most, notes=[_too_few(snapshot, most, status)])
    failures = []
    for view, count in enough:
        if (found := _searched(view, count)).best:
            return found
        failures.append(found)
    return failures[0]


def _kinds_of_refusal(
    snapshot: Snapshot, blank: Policy, status: int | None
) -> list[tuple[View, int]]:
    """A view for each thing that may be a limiter's refusal, and how many of them the log has."""
    named = snapshot["refused_by"].eq(LIMITER).is_true()
    stated = snapshot.database.row(f"SELECT mode(status) AS status FROM traffic WHERE {named}")
    first = [stated["status"]] if 400 <= (stated["status"] or 0) < 600 else []
    found: dict[int | None, tuple[View, int]] = {}
    for place, each in itertools.product(
        ("gateway", "backend"), [status] if status else [*first, *_USUAL_STATUSES]
    ):
        limit = new_limit(name="limit", rate="1/second", status=each, runs_in=place)
        view = View(snapshot, blank.with_limits(limit))
        refusals = view.database.row(
            f"SELECT count(*) AS n, bit_xor(hash(id)) AS which FROM {view} "
            f"WHERE {view.decided_against}"
        )
        found.setdefault(refusals["which"], (view, refusals["n"]))
    return list(found.values())


def _too_few(snapshot: Snapshot, count: int, status: int | None) -> str:
    tried = [status] if status else _USUAL_STATUSES
    others = snapshot.database.rows(
        f"""
        SELECT status
        FROM traffic
        WHERE status IN (403, 429, 503) AND NOT {column("status").is_in(tried)}
        GROUP BY status HAVING count(*) >= {LEAST_REFUSALS}
        ORDER BY status DESC
        """
    )
    hint = f"; if the gateway refuses with {others[0]['status']}, pass --status" if others else ""
    return (
        f"too few refusals to infer a limit: {count} with status {' or '.join(map(str, tried))}, "
        f"and it takes {LEAST_REFUSALS}{hint}"
    )


def _searched(view: View, refusals: int) -> Inference:
    search = Search(view)
    search.run()
    ranked = [e for e in search.guesses.ranked() if e.agreement.errors < search.guesses.telling]
    is_coarse = any(each.resolution_us >= SECOND for each in view.snapshot.traits)
    notes = ["the log has whole-second times, which blur the algorithm and the burst"] * is_coarse
    if not ranked:
        note = "nothing fits: no limit explains these refusals better than none"
        return Inference(refusals, notes=[note, *notes])
    best = _with_headers(view, search.guesses, ranked)
    if not _fits(agreement := best.agreement):
        note = (
            f"nothing fits: the closest guess gets {agreement.share:.1%} of decisions right, "
            f"misses {agreement.missed:,} of {refusals:,} refusals and adds {agreement.extra:,}"
        )
        return Inference(refusals, None, ranked[:_RUNNERS_UP], notes=[note, *notes])
    if not search.guesses.is_good(best):
        notes.append("the fit is loose: check the agreement before relying on this policy")
    others = [each for each in ranked if each.policy.limits != best.policy.limits]
    return Inference(refusals, best, others[:_RUNNERS_UP], notes=notes)


def _fits(agreement: Agreement) -> bool:
    is_close = max(agreement.missed, agreement.extra) <= MOST_WRONG_SHARE * agreement.observed
    return is_close and (agreement.share or 0) >= LEAST_AGREEMENT


def _with_headers(view: View, guesses: Guesses, ranked: list[Guess]) -> Guess:
    """Of the guesses that replay about as well, the one that the responses' own numbers favour."""
    close = [e for e in ranked[:8] if guesses.cost(e) <= guesses.cost(ranked[0]) + guesses.noise]
    best = max(close, key=lambda each: round(share_told_alike(view, guesses, each.policy), 1))
    allowed = best.agreement.errors + guesses.noise
    readings = map(guesses.judged, as_advertised(view, best.policy))
    fitting = (each for each in readings if each.agreement.errors <= allowed)
    return min(fitting, key=lambda each: each.agreement.errors, default=best)


def _beside_declared(
    snapshot: Snapshot, found: Inference, best: Guess, declared: Policy | None
) -> Inference:
    if not declared or not declared.active_limits:
        return found
    stated = simulate(snapshot, declared).agreement
    differences = list(_differences(declared, stated, best, of_everyone=not snapshot.chosen))
    return replace(found, declared=stated, differences=differences)


def _differences(
    declared: Policy, stated: Agreement, best: Guess, *, of_everyone: bool
) -> Iterator[str]:
    if not _is_clearly_worse(stated, best.agreement):
        return
    limits = declared.quota_limits
    for enforced in best.policy.limits:
        same_key = [each for each in limits if each.key == enforced.key]
        if not same_key:
            yield (
                f"a limit of {enforced.describe()} is enforced, but none with that key is declared"
            )
            continue
        own = min(same_key, key=lambda each: abs(np.log(_ratio(enforced, each) or 1e-9)))
        ratio = _ratio(enforced, own)
        if own.describe() != enforced.describe():
            text = (
                f"'{own.name}' is declared as {own.describe()}, "
                f"but {enforced.describe()} is enforced"
            )
            if round(ratio) >= 2 and abs(ratio - round(ratio)) < 0.08 * ratio:
                text += (
                    f": {round(ratio)} times as much, as if {round(ratio)} nodes each counted "
                    "on their own"
                )
            yield text
    if best.policy.callers:
        yield f"{len(best.policy.callers):,} callers have another limit than the rest"
    for each in limits if of_everyone else ():
        if all(each.key != enforced.key for enforced in best.policy.limits):
            yield f"'{each.name}' is declared, but no refusal needs it"


def _ratio(enforced: Limit, declared: Limit) -> float:
    if enforced.rate and declared.rate and declared.quota:
        return enforced.rate.per_second / declared.rate.per_second
    return (enforced.quota or 0) / (declared.quota or 1)
