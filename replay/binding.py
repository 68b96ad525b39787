"""Which limit of a policy applies to which subject, under which key and with which numbers."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gateaudit.core.arrays import Flags, Integers
from gateaudit.core.distinct import Codes
from gateaudit.core.errors import PolicyError
from gateaudit.policies.limits import Limit, Override
from gateaudit.policies.model import Policy
from gateaudit.replay.algorithms.interface import algorithm_of
from gateaudit.replay.traffic import Traffic
from gateaudit.store.hashing import with_fingerprints


@dataclass(frozen=True)
class Binding:
    position: int
    variants: list[Limit]
    """The limit, then its overridden forms."""
    variant: Integers
    """For each subject, the variant that applies, or -1."""
    keys: Codes
    costs: Integers
    unchecked: Flags
    """Subjects that it may apply to, but of which the log lacks something that it needs."""

    @property
    def limit(self) -> Limit:
        return self.variants[0]

    @property
    def applies(self) -> Flags:
        return self.variant >= 0


def bind(traffic: Traffic, policy: Policy) -> list[Binding]:
    return list(_bindings(traffic, policy))


def _bindings(traffic: Traffic, policy: Policy) -> Iterator[Binding]:
    claimed: dict[str, Flags] = {}
    for position, limit in enumerate(policy.active_limits):
        applies, unchecked = traffic.matches(limit)
        if limit.group is not None:
            earlier = claimed.get(limit.group, np.zeros_like(applies))
            claimed[limit.group] = earlier | applies | unchecked
            applies, unchecked = applies & ~earlier, unchecked & ~earlier
        skipped, unknown = _without_key(traffic, limit)
        variants, variant = _variants(traffic, policy, limit)
        limited = np.array([each.quota is not None for each in variants])[variant]
        variant = np.where(applies & limited & ~skipped & ~unknown, variant, -1)
        unchecked = (unchecked | applies & unknown) & limited & ~skipped
        keys, costs = traffic.keys(limit.key), traffic.costs(limit)
        yield Binding(position, variants, variant, keys, costs, unchecked)


def _without_key(traffic: Traffic, limit: Limit) -> tuple[Flags, Flags]:
    """Subjects that have no such key, and those whose key or duration is not logged."""
    skipped, unknown = (np.zeros(len(traffic.requests), bool) for _ in range(2))
    if "caller" in limit.key:
        unknown |= traffic.lacks("caller_id") & ~traffic.is_guest
        if not algorithm_of(limit).guests_share_a_key:
            skipped |= traffic.is_guest
    for name in {"ip", "route"} & set(limit.key):
        unknown |= traffic.lacks(name)
    if algorithm_of(limit).family == "parallel":
        unknown |= ~traffic.flags("timed")
    return skipped, unknown


def _variants(traffic: Traffic, policy: Policy, limit: Limit) -> tuple[list[Limit], Integers]:
    overrides = with_fingerprints(dict(policy.overrides(limit)))
    variant = np.zeros(len(traffic.requests), np.int64)
    if not overrides:
        return [limit], variant
    numbers: dict[Override, int] = {}
    of_caller = pa.array(
        [numbers.setdefault(each, len(numbers) + 1) for each in overrides.values()]
    )
    callers = pa.array(list(overrides))
    found = [pc.index_in(traffic.subjects[n], callers) for n in ("caller_id", "token", "caller")]
    variant = of_caller.take(pc.coalesce(*found)).fill_null(0).to_numpy()
    return [limit, *map(limit.overridden, numbers)], variant


def without_quiet_keys(traffic: Traffic, binding: Binding) -> Binding:
    """Leaves out the keys that send too little ever to be refused, which most do."""
    limits = [each for each in binding.variants if each.quota is not None]
    costs = binding.costs * binding.applies

    def exceeds(requests: Integers, room: int) -> Flags:
        return np.asarray(np.bincount(binding.keys, requests * costs)[binding.keys] > room)

    capacity = min((each.capacity or 0 for each in limits), default=0)
    busy = exceeds(traffic.requests, capacity)
    periods = {each.period_us for each in limits}
    if len(periods) == 1 and (period_us := periods.pop()):
        # A window remembers at most two periods, and those overlap three periods of the clock.
        # So a key that stays within a third of its quota in each of these is never refused.
        # The same goes for a bucket, if that is also within a third of its capacity.
        room = min(capacity, *(each.quota or 0 for each in limits))
        busy &= exceeds(traffic.peaks(period_us), room // 3)
    return replace(binding, variant=np.where(busy, binding.variant, -1))


def unchecked_subjects(traffic: Traffic, bindings: list[Binding]) -> Flags:
    none = np.zeros(len(traffic.requests), bool)
    return np.asarray(np.logical_or.reduce([none, *(b.unchecked for b in bindings)]))


def refuse_unfit_log(traffic: Traffic, bindings: list[Binding]) -> None:
    """A limit that the log cannot feed must be an error, never "0 refused"."""
    nothing_applies = not any(each.applies.any() for each in bindings)
    no_callers = traffic.total > 0 and traffic.lacks("caller_id").all()
    for binding in bindings:
        limit = binding.limit
        starved = binding.unchecked.any() and not binding.applies.any()
        if no_callers and (starved or nothing_applies) and _needs_caller(limit):
            raise PolicyError(
                f"the limit '{limit.name}' depends on the caller, but this log names no callers: "
                "log the API key or consumer name, or use `key: ip`"
            )
        if starved and (lack := _never_logged(traffic, limit)):
            raise PolicyError(
                f"the limit '{limit.name}' needs {lack}, which this log does not have"
            )


def _needs_caller(limit: Limit) -> bool:
    asks = any(each.authenticated is not None or each.caller for each in limit.match.walk())
    return limit.quota is not None and ("caller" in limit.key or asks)


def _never_logged(traffic: Traffic, limit: Limit) -> str | None:
    matches = list(limit.match.walk())
    needs = {
        "client_ip": "ip" in limit.key or any(each.ip for each in matches),
        "duration_ms": algorithm_of(limit).family == "parallel",
        "path": "route" in limit.key or any(each.path or each.route for each in matches),
        "host": any(each.host for each in matches),
        "method": any(each.method for each in matches),
    }
    logged = traffic.view.snapshot.columns
    return next(
        (column for column, needed in needs.items() if needed and column not in logged), None
    )
