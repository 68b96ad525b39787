"""Which limit of a policy applies to which subject, under which key and with which numbers."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gateaudit.core.arrays import Flags, Integers
from gateaudit.core.dictionaries import Codes
from gateaudit.core.errors import PolicyError
from gateaudit.policies.limits import Limit, Override
from gateaudit.policies.model import Policy
from gateaudit.replay.algorithms.interface import algorithm_of
from gateaudit.replay.traffic import Traffic
from gateaudit.replay.zones import zone_steps
from gateaudit.store.hashing import hash_of, with_fingerprints

_NEVER_REACHED = 10**7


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
    zone: tuple[int, ...]

    @property
    def limit(self) -> Limit:
        return self.variants[0]

    @property
    def applies(self) -> Flags:
        return self.variant >= 0

    @property
    def counter(self) -> str | int:
        """Equal for limits that share a counter."""
        return self.limit.counter or self.position


def bind(traffic: Traffic, policy: Policy) -> list[Binding]:
    return list(_bindings(traffic, policy))


def _bindings(traffic: Traffic, policy: Policy) -> Iterator[Binding]:
    shadows = policy.with_shadows(lambda each: np.array(traffic.matches(each)))
    for position, (limit, earlier) in enumerate(shadows):
        applies, unchecked = traffic.matches(limit)
        if earlier is not None:
            taken, maybe_taken = earlier
            unchecked = (unchecked | applies & maybe_taken) & ~taken
            applies = applies & ~taken & ~maybe_taken
        (key, keys), (costs, lacks_cost) = traffic.key(limit), traffic.costs(limit)
        skipped, unknown = key.skipped, key.unknown | lacks_cost
        if algorithm_of(limit).family == "parallel":
            unknown |= ~traffic.flags("timed")
        variants, variant = _variants(traffic, policy, limit)
        if limit.refusable is not None and limit.quota is not None:
            spared, maybe_spared = traffic.spared(limit)
            variant, unknown = np.where(spared, len(variants), variant), unknown | maybe_spared
            variants = [*variants, limit.with_quota(_NEVER_REACHED)]
        if any(each.field for each in limit.cost):
            # Whatever is over the capacity is refused alike, and a logged number could overflow.
            costs = np.minimum(costs, max(each.capacity or 0 for each in variants) + 1)
        limited = np.array([each.quota is not None for each in variants])[variant]
        variant = np.where(applies & limited & ~skipped & ~unknown, variant, -1)
        unchecked = (unchecked | applies & unknown) & limited & ~skipped
        yield Binding(position, variants, variant, keys, costs, unchecked, zone_of(traffic, limit))


def zone_of(traffic: Traffic, limit: Limit) -> tuple[int, ...]:
    if not limit.timezone:
        return ()
    return zone_steps(limit.timezone, limit.period_us, *traffic.view.snapshot.extent[1:])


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
    names = [traffic.subjects[each] for each in ("caller_id", "token", "caller")]
    found = [pc.index_in(each, callers) for each in names]
    if not limit.is_by_caller:
        labels, key = traffic.key(limit)[0].labels(), traffic.view.snapshot.manifest.hash_key
        # A header or a field that is a key is stored as a hash.
        hashes = pa.array(hash_of(key, each) for each in overrides)
        found = [pc.index_in(labels, callers), pc.index_in(labels, hashes), *found]
    variant = of_caller.take(pc.coalesce(*found)).fill_null(0).to_numpy()
    return [limit, *map(limit.overridden, numbers)], variant


def without_quiet_keys(traffic: Traffic, binding: Binding) -> Binding:
    """Leaves out the keys that send too little ever to be refused, which most do."""
    if binding.limit.counter:
        return binding
    limits = [each for each in binding.variants if each.quota is not None]
    costs = binding.costs * binding.applies

    def exceeds(requests: Integers, room: int) -> Flags:
        return np.asarray(np.bincount(binding.keys, requests * costs)[binding.keys] > room)

    capacity = min((each.capacity or 0 for each in limits), default=0)
    busy = exceeds(traffic.requests, capacity)
    periods = {each.period_us for each in limits}
    if len(periods) == 1 and binding.limit.clock == "exact" and (period_us := periods.pop()):
        # A window remembers at most two periods, and those overlap three periods of the clock.
        # So a key that stays within a third of its quota in each of these is never refused.
        # The same goes for a bucket, if that is also within a third of its capacity.
        room = min(capacity, *(each.quota or 0 for each in limits))
        busy &= exceeds(traffic.peaks(period_us), room // 3)
    return replace(binding, variant=np.where(busy, binding.variant, -1))


def limited_subjects(traffic: Traffic, bindings: list[Binding]) -> Flags:
    return _in_any(traffic, [each.applies for each in bindings])


def unchecked_subjects(traffic: Traffic, bindings: list[Binding]) -> Flags:
    return _in_any(traffic, [each.unchecked for each in bindings])


def _in_any(traffic: Traffic, subjects: list[Flags]) -> Flags:
    none = np.zeros(len(traffic.requests), bool)
    return np.asarray(np.logical_or.reduce([none, *subjects]))


def refuse_unfit_log(traffic: Traffic, policy: Policy, bindings: list[Binding]) -> None:
    """A limit that the log cannot feed must be an error, never "0 refused"."""
    snapshot = traffic.view.snapshot
    nothing_applies = not any(each.applies.any() for each in bindings)
    no_callers = traffic.total > 0 and traffic.lacks("caller_id").all()
    for binding in bindings:
        limit = binding.limit
        starved = binding.unchecked.any() and not binding.applies.any()
        needed = [
            *limit.probes(),
            *(p for e in limit.matches() for p in e.probes() if p.part != "url"),
        ]
        needed += [*policy.identity.probes().values()]
        if starved and any(snapshot.captured(each).is_always(False) for each in needed):
            raise PolicyError(
                f"these logs were ingested without what the limit '{limit.name}' reads: "
                f"ingest them again with --policy {policy.name}"
            )
        if no_callers and starved and _needs_caller(limit) and policy.identity.caller:
            raise PolicyError(f"identity.caller is {policy.identity.caller}, which this log lacks")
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
    return limit.quota is not None and (limit.is_by_caller or asks)


def _never_logged(traffic: Traffic, limit: Limit) -> str | None:
    matches = [each for outer in limit.matches() for each in outer.walk()]
    needs = {
        "client_ip": "ip" in limit.key or any(each.ip for each in matches),
        "duration_ms": algorithm_of(limit).family == "parallel",
        "path": {"route", "path", "url"} & set(limit.key)
        or any(e.path or e.route or e.path_regex or e.exact_path or e.path_prefix for e in matches),
        "host": "host" in limit.key or any(each.host for each in matches),
        "method": "method" in limit.key or any(each.method for each in matches),
    }
    logged = traffic.view.snapshot.columns
    lacking = [column for column, needed in needs.items() if needed and column not in logged]
    lacking += [
        f"the {'field' if each.part == 'field' else 'header'} {each.names[0]}"
        for each in (
            *limit.probes(),
            *(probe for match in matches for probe in match.value_probes()),
        )
        if each.column not in logged
    ]
    return next(iter(lacking), None)
