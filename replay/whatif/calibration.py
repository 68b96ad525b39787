"""Why a replay may disagree with the logged refusals. Each guess is tried, not just suggested."""

from collections.abc import Iterator

import numpy as np

from gateaudit.core.sql import column
from gateaudit.core.units import SECOND
from gateaudit.policies.limits import Limit
from gateaudit.policies.model import Policy
from gateaudit.policies.view import View
from gateaudit.replay.algorithms.interface import algorithm_of
from gateaudit.replay.algorithms.registry import ALGORITHMS, in_family
from gateaudit.replay.binding import bind
from gateaudit.replay.limiter import Limiter
from gateaudit.replay.traffic import Batch, Traffic
from gateaudit.replay.whatif.simulate import Agreement, Simulation

POOR_ERROR_SHARE = 0.1
"""Agreement is poor when missed and extra refusals pass this share of the logged ones."""

_TRIAL_REQUESTS = 20_000


def explanations(simulation: Simulation) -> list[str]:
    agreement = simulation.agreement
    if not agreement.observed or not simulation.bindings:
        return list(_other_status(simulation)) if simulation.limited else []
    if agreement.errors <= POOR_ERROR_SHARE * agreement.observed:
        return []
    key = ("calibration", simulation.policy.limits_key)
    found = simulation.snapshot.memo.get(
        key, lambda: [*_better_policies(simulation), *_from_the_log(simulation)]
    )
    return found or ["the gateway may enforce other limits than these: `gateaudit infer` can tell"]


def _other_status(simulation: Simulation) -> Iterator[str]:
    """The log has no refusals. Perhaps they are there under another status."""
    for row in simulation.snapshot.database.rows(
        f"""
        SELECT status, count(*) AS n
        FROM {simulation.view} JOIN {simulation.notable} USING (id)
        WHERE limit_position IS NOT NULL AND status IN (403, 429, 503)
        GROUP BY status
        """
    ):
        if 2 * row["n"] > simulation.limited:
            status = row["status"]
            yield f"most requests refused here were logged as {status}: set `status: {status}`"


def _from_the_log(simulation: Simulation) -> Iterator[str]:
    snapshot = simulation.snapshot
    traits = snapshot.traits
    if any(each.resolution_us >= SECOND for each in traits):
        yield (
            "the log has whole-second times, so how many are refused is about right but not which: "
            "log milliseconds"
        )
    if any(each.only_end_known for each in traits):
        yield "the log has no durations, so completion stands in for arrival: log the request time"


def _better_policies(simulation: Simulation) -> Iterator[str]:
    policy, snapshot = simulation.policy, simulation.snapshot
    start = snapshot.extent.first_us
    until = start + _trial_span(simulation)
    view = View(snapshot, policy, column("time_us") <= until)
    every_key = policy.active_limits[0].edited(key=["caller", "ip", "route"])
    traffic = Traffic.for_limits(view, [*policy.active_limits, every_key])
    batch = Batch.concat(traffic.batches())

    def limited(candidate: Policy) -> np.ndarray:
        return Limiter.bound(bind(traffic, candidate), traffic.requests).decide(batch).limited

    def agreement(refused: np.ndarray, rows: np.ndarray | slice = slice(None)) -> Agreement:
        found = Agreement()
        found.add(batch[rows], refused[rows], policy.refusal_statuses)
        return found

    own = limited(policy)
    before = agreement(own)
    trials = [
        (agreement(limited(policy.replacing(changed))), reason)
        for binding in simulation.bindings[:5]
        if binding.applies.any()
        for changed, reason in _alternatives(binding.limit)
    ]
    for after, reason in sorted(trials, key=lambda each: each[0].errors)[:2]:
        if 2 * after.errors < before.errors:
            yield f"{reason}: agreement would be {after.share:.1%}"
    longest = max(each.period_us for each in policy.active_limits)
    later = agreement(own, batch.time_us >= start + 2 * longest)
    if later.observed and later.errors <= POOR_ERROR_SHARE * later.observed:
        yield (
            f"the log starts mid-window: after its first two periods agreement is {later.share:.1%}"
        )


def _trial_span(simulation: Simulation) -> int:
    """From the log's start until a good way past its first refusal."""
    start = simulation.snapshot.extent.first_us
    end, rows_left = start, _TRIAL_REQUESTS
    for batch in simulation.traffic.batches():
        refusals = np.flatnonzero(np.isin(batch.status, simulation.policy.refusal_statuses))
        if len(refusals) or rows_left < _TRIAL_REQUESTS:
            rows = batch.time_us[refusals[0] if rows_left == _TRIAL_REQUESTS else 0 :][:rows_left]
            end, rows_left = int(rows[-1]), rows_left - len(rows)
        if not rows_left:
            break
    return end - start


def _alternatives(limit: Limit) -> Iterator[tuple[Limit, str]]:
    name = f"'{limit.name}'"
    if "anchor" in limit.algorithm.keys:
        anchor = "first_request" if limit.anchor == "clock" else "clock"
        yield limit.edited(anchor=anchor), f"{name} may have the other window anchor, {anchor}"
    for key in ("caller", "ip", "global", ["caller", "route"]):
        if (changed := limit.edited(key=key)).key != limit.key:
            yield (
                changed,
                f"{name} may have the wrong key, and count by {' and '.join(changed.key)}",
            )
    for nodes in range(2, 5) if limit.nodes == 1 else ():
        yield limit.edited(nodes=nodes), f"{name} may be counted separately on {nodes} nodes"
    family = algorithm_of(limit).family
    # Buckets differ in their default burst, so only one that states its burst can be compared.
    for algorithm in in_family(family) if family != "bucket" or limit.burst else ():
        if algorithm != limit.algorithm and limit.quota and limit.period_us <= 1000 * SECOND:
            yield (
                limit.edited(ALGORITHMS, algorithm=algorithm.name),
                f"{name} may use the algorithm {algorithm}",
            )
