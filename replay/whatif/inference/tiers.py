"""One algorithm, with other numbers for some callers."""

from collections.abc import Iterator

import numpy as np

from gateaudit.core.units import Rate
from gateaudit.policies.limits import Limit, Override
from gateaudit.policies.model import Caller, Policy
from gateaudit.replay.algorithms.interface import algorithm_of
from gateaudit.replay.whatif.inference.fitting import Evidence, best_fits
from gateaudit.replay.whatif.inference.guesses import Guesses

_MOST_KEYS = 12


def tiered_policies(guesses: Guesses, evidence: Evidence, periods: list[int]) -> Iterator[Policy]:
    counts = np.bincount(evidence.keys[evidence.refused])
    keys = [key for key in np.argsort(-counts, kind="stable")[:_MOST_KEYS] if counts[key] >= 3]
    families: dict[tuple[object, ...], dict[str, Limit]] = {}
    for key in keys:
        for fit in best_fits(evidence.only(evidence.keys == key), periods)[:3]:
            limit = fit.limit
            period = 0 if algorithm_of(limit).family == "bucket" else limit.period_us
            family = (limit.algorithm, limit.anchor, limit.clock, limit.count_rejected, period)
            families.setdefault(family, {})[limit.describe()] = limit
    covers = [_cover(evidence, list(each.values())) for each in families.values()]
    for _, tiers in sorted(covers, key=lambda each: each[0])[:2]:
        yield _tiered(guesses, tiers)


def _tiered(guesses: Guesses, tiers: list[Limit]) -> Policy:
    """Gives each caller the tier that replays it best. The first tier wins ties."""
    traffic, usual = guesses.traffic, guesses.policy_of(tiers[:1])
    unlimited = tiers[0].model_copy(update={"rate": Rate(None)})
    errors = np.zeros((len(tiers), len(traffic.requests)), np.int64)
    for row, tier in zip(errors, tiers, strict=True):
        limiter = guesses.limiter(guesses.policy_of([tier]))
        for batch in traffic.batches():
            np.add.at(row, batch.subject[limiter.decide(batch).limited != batch.observed], 1)
    # A caller that exceeds every tier and was never refused has no limit that shows.
    table = np.array([traffic.by_client(each) for each in (*errors, guesses.refusals)])
    chosen = np.argmin(table, axis=0)
    chosen[table[0] - table.min(axis=0) < 3] = 0
    names, callers = traffic.clients[1]["caller_id"], {}
    for client in np.flatnonzero(chosen):
        tier = [*tiers, unlimited][chosen[client]]
        numbers = {key: getattr(tier, key) for key in ("rate", "burst", "max")}
        if name := names[client].as_py():
            callers[name] = Caller(limits={usual.limits[0].name: Override.model_validate(numbers)})
    return usual.with_limits(*usual.limits, callers=callers)


def _cover(evidence: Evidence, limits: list[Limit]) -> tuple[int, list[Limit]]:
    """Picks tiers one by one, for as long as another saves a fair number of wrong decisions."""
    errors = np.array([evidence.errors(each) for each in limits])
    chosen = [int(errors.sum(axis=1).argmin())]
    while True:
        left = errors[chosen].min(axis=0)
        savings = (left - np.minimum(errors, left)).sum(axis=1)
        if savings.max() < max(5, 0.02 * evidence.refused.sum()):
            best_for = np.bincount(errors[chosen].argmin(axis=0), minlength=len(chosen))
            return int(left.sum()), [
                limits[chosen[each]] for each in np.argsort(-best_for, kind="stable")
            ]
        chosen.append(int(savings.argmax()))
