"""Replaying many candidates over one sort."""

import itertools
import math
import os
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from gateaudit.core.arrays import Integers
from gateaudit.core.errors import PolicyError
from gateaudit.core.workers import Workers
from gateaudit.policies.limits import Limit
from gateaudit.policies.model import Policy
from gateaudit.replay.binding import without_quiet_keys
from gateaudit.replay.limiter import Limiter
from gateaudit.replay.traffic import Batch, Traffic
from gateaudit.replay.whatif.edits import edit_policy, split_edit
from gateaudit.replay.whatif.simulate import prepare
from gateaudit.store.snapshot import Snapshot

MAX_CANDIDATES = 2000
_STEPS_BY_DEFAULT = 200
_STATE_BYTES = 256 << 20


@dataclass(frozen=True)
class Candidate:
    edits: tuple[str, ...]
    limited: int
    limited_share: float
    limited_callers: int
    """Callers, or addresses without one, with at least one refusal."""

    @property
    def value(self) -> str:
        return ", ".join(each.partition("=")[2] for each in self.edits)


def sweep(
    snapshot: Snapshot, policy: Policy, vary: Sequence[str], workers: Workers | None = None
) -> list[Candidate]:
    """`vary` is like `per-key.rate=10..200`. Several give every combination."""
    edits = _combinations(policy, vary)
    if workers is None:
        return _sweep((snapshot, policy, edits))
    shares = [(snapshot, policy, share) for share in workers.shares(edits)]
    return [each for share in workers.map(_sweep, shares) for each in share]


def _combinations(policy: Policy, vary: Sequence[str]) -> list[tuple[str, ...]]:
    choices = [_expand(each, policy) for each in vary]
    if math.prod(map(len, choices)) > MAX_CANDIDATES:
        raise PolicyError(f"--vary gives more than the limit of {MAX_CANDIDATES:,} candidates")
    return list(itertools.product(*choices))


def policies_that_read_more(policy: Policy, vary: Sequence[str]) -> list[Policy]:
    """The candidates that may need a header or a field which `policy` does not."""
    reading = [each for each in vary if split_edit(each, "--vary")[1] in ("key", "match", "cost")]
    return [edit_policy(policy, each, "--vary") for each in _combinations(policy, reading)]


def around(snapshot: Snapshot, policy: Policy, limit: Limit) -> dict[int, Candidate]:
    """A curve from an eighth of a limit's quota to four times it."""
    quotas = sorted(
        {max(round((limit.quota or 1) * 2 ** (step / 6)), 1) for step in range(-18, 13)}
    )
    vary = f"{limit.name}.{'rate' if limit.rate else 'max'}={','.join(map(str, quotas))}"
    return dict(zip(quotas, sweep(snapshot, policy, [vary]), strict=True))


def _expand(vary: str, policy: Policy) -> list[str]:
    """`10..200`, `10..200:10`, `10..200/minute`, or values separated by commas."""
    name, key, values = split_edit(vary, "--vary")
    rate = policy.limit(name).rate
    span = re.fullmatch(
        r"(\d{1,9})(/\w+)?\.\.(\d{1,9})(/\w+)?(?::(\d{1,9}))?(/\w+)?", values.strip()
    )
    if span is None:
        found = [each.strip() for each in values.split(",")]
    else:
        low, high = int(span[1]), int(span[3])
        step = int(span[5] or -(-(high - low + 1) // _STEPS_BY_DEFAULT))
        if low > high or not step or (high - low) // step >= MAX_CANDIDATES:
            raise PolicyError(f"--vary needs LOW..HIGH[:STEP] with 1 to {MAX_CANDIDATES:,} values")
        unit = span[2] or span[4] or span[6] or ""
        found = [f"{each}{unit}" for each in sorted({*range(low, high, step), high})]
    if key == "rate" and rate:
        found = [
            str(rate.with_count(int(each[:12]))) if each.isdecimal() else each for each in found
        ]
    return [f"{name}.{key}={each}" for each in found]


def _sweep(task: tuple[Snapshot, Policy, list[tuple[str, ...]]]) -> list[Candidate]:
    snapshot, policy, edits = task
    policies = [edit_policy(policy, each, "--vary") for each in edits]
    return [
        Candidate(
            own,
            int(refusals.sum()),
            int(refusals.sum()) / max(traffic.total, 1),
            int(np.count_nonzero(traffic.by_client(refusals))),
        )
        for own, (traffic, refusals) in zip(edits, count_refusals(snapshot, policies), strict=True)
    ]


def count_refusals(
    snapshot: Snapshot, policies: Sequence[Policy]
) -> Iterator[tuple[Traffic, Integers]]:
    """Each policy's refusals by subject. As many as fit in memory share each pass."""
    group: list[Limiter] = []
    shared: Traffic | None = None
    for policy in policies:
        traffic, bindings = prepare(snapshot, policy)
        held = sum(each.state.nbytes + 24 * len(traffic.requests) for each in group)
        if shared is not None and (traffic is not shared or held > _STATE_BYTES):
            yield from _one_pass(shared, group)
            group = []
        shared = traffic
        bindings = [without_quiet_keys(traffic, each) for each in bindings]
        group.append(Limiter.bound(bindings, traffic.requests, passes=len(policies)))
    if shared is not None:
        yield from _one_pass(shared, group)


def _one_pass(traffic: Traffic, limiters: list[Limiter]) -> Iterator[tuple[Traffic, Integers]]:
    refusals = np.zeros((len(limiters), len(traffic.requests)), np.int64)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for batch in traffic.batches():
            batches: Iterator[Batch] = itertools.repeat(batch)
            list(pool.map(Limiter.count_refusals, limiters, batches, refusals))
    return ((traffic, each * traffic.reported) for each in refusals)
