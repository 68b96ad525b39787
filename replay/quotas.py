"""Who has used up a quota, and who will at their pace before it resets."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

import numpy as np

from gateaudit.core.times import from_us, to_us, zone_or_offset
from gateaudit.core.units import HOUR, MONTH
from gateaudit.policies.limits import Limit
from gateaudit.replay.algorithms.interface import algorithm_of
from gateaudit.replay.binding import Binding
from gateaudit.replay.charges import counted_by, follow, on_one_counter
from gateaudit.replay.limiter import Limiter
from gateaudit.replay.meter import Meter
from gateaudit.replay.traffic import Batch, Traffic
from gateaudit.store.silences import uncovered
from gateaudit.store.stretches import usual_spans

# A pace says little until this much of the window has passed, or this much of the quota is used.
_LEAST_ELAPSED, _LEAST_USED = 0.05, 0.1


@dataclass(frozen=True)
class Outlook:
    caller: str
    limit: str
    settings: str
    used: int
    quota: int
    exhausted: bool
    runs_out: datetime
    resets: datetime
    seen_whole: bool
    """The logs cover the window so far. Otherwise more than `used` may be gone."""


def is_a_quota(limit: Limit) -> bool:
    """A window of an hour or more that resets. A bucket or a sliding window never does."""
    return algorithm_of(limit).frees_all_at_once and limit.period_us >= HOUR


def quota_outlook(traffic: Traffic, bindings: Sequence[Binding]) -> list[Outlook]:
    """At the end of the logs, the soonest first. `traffic` is from `logged_traffic`."""
    quotas = [
        _Quota(traffic, bindings, each)
        for each in bindings
        if is_a_quota(each.limit) and each is on_one_counter(bindings, each)[0]
    ]
    if not quotas or not traffic.total:
        return []
    whole = Limiter.bound(bindings, traffic.requests)
    for batch in traffic.batches():
        refusers = follow(whole, traffic, batch).limit
        for each in quotas:
            each.add(batch[counted_by(each.shared, batch, refusers)])
    firsts, lasts = zip(*usual_spans(traffic.view.snapshot).values(), strict=True)
    found = (e for q in quotas for e in q.outlook(min(firsts), max(lasts)))
    return sorted(found, key=lambda each: (each.runs_out, each.caller, each.limit))


class _Quota:
    """The latest window of each key of one counter."""

    def __init__(self, traffic: Traffic, bindings: Sequence[Binding], own: Binding) -> None:
        self.shared, self._traffic = on_one_counter(bindings, own), traffic
        self._meters = [Meter(traffic, bindings, each) for each in self.shared]
        self._keys = own.keys
        size = int(own.keys.max(initial=-1)) + 1
        self._used, self._ends_us, self._full_us, self._subject, self._binding = np.zeros(
            (5, size), np.int64
        )

    def add(self, counted: Batch) -> None:
        used, ends_us, numbers, fills = np.zeros((4, len(counted)), np.int64)
        for number, (own, meter) in enumerate(zip(self.shared, self._meters, strict=True)):
            read = meter.read(counted)
            subjects, room = counted.subject[read.rows], read.capacity * own.limit.nodes
            periods = np.array([each.period_us for each in own.variants])[own.variant[subjects]]
            used[read.rows], ends_us[read.rows] = read.used, read.window_us + periods
            fills[read.rows] = (read.used >= room) & (read.used - own.costs[subjects] < room)
            numbers[read.rows] = number
        # Where a key comes more than once, the last value stands.
        keys = self._keys[counted.subject]
        self._used[keys], self._ends_us[keys] = used, ends_us
        self._subject[keys], self._binding[keys] = counted.subject, numbers
        self._full_us[keys[fills > 0]] = counted.time_us[fills > 0]

    def outlook(self, first_us: int, now_us: int) -> Iterator[Outlook]:
        traffic, keys = self._traffic, np.flatnonzero(self._ends_us > now_us)
        silences = uncovered(traffic.view.snapshot)
        labels = traffic.key(self.shared[0].limit)[0].labels()
        for key in np.intersect1d(keys, self._keys[traffic.reported]).tolist():
            binding, subject = self.shared[self._binding[key]], int(self._subject[key])
            limit = binding.variants[binding.variant[subject]]
            used, quota = int(self._used[key]), (limit.capacity or 0) * limit.nodes
            ends_us = int(self._ends_us[key])
            starts_us = _window_start(limit, ends_us)
            elapsed_us = now_us - max(starts_us, first_us)
            if used >= quota:
                out_us = int(self._full_us[key]) or now_us
            elif used and elapsed_us > 0 and _shows_a_pace(limit, elapsed_us, used / quota):
                out_us = now_us + (quota - used) * elapsed_us // used
            else:
                continue
            if out_us < ends_us:
                yield Outlook(
                    self._holder(limit, subject) or labels[subject].as_py(),
                    limit.name,
                    limit.describe(),
                    used,
                    quota,
                    used >= quota,
                    from_us(out_us),
                    from_us(ends_us),
                    limit.anchor != "first_request"
                    and not any(each.leaves_out(starts_us, now_us) for each in silences),
                )

    def _holder(self, limit: Limit, subject: int) -> str | None:
        """None for a key that reads well as it is. A header's or a field's is only a hash."""
        if set(limit.key) <= {"ip", "route", "host", "path", "global"}:
            return None
        caller, address = (self._traffic.subjects[e][subject].as_py() for e in ("caller", "ip"))
        return str(caller or address or "") or None


def _shows_a_pace(limit: Limit, elapsed_us: int, used_share: float) -> bool:
    return elapsed_us >= _LEAST_ELAPSED * limit.period_us or used_share >= _LEAST_USED


def _window_start(limit: Limit, end_us: int) -> int:
    """A month, and a day on which the clocks change, are not as long as their period."""
    if limit.anchor == "first_request":
        return end_us - limit.period_us
    end = from_us(end_us).astimezone(zone_or_offset(limit.timezone or "UTC"))
    if limit.rate and limit.rate.calendar and (limit.anchor, limit.period_us) == ("clock", MONTH):
        return to_us((end - timedelta(days=15)).replace(day=1, hour=0, minute=0))
    return to_us(end - timedelta(microseconds=limit.period_us))
