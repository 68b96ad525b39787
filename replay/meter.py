"""How much of a limit is in use at each request, counted by the engine as the limit counts."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gateaudit.core.arrays import Flags, Integers
from gateaudit.core.units import MINUTE
from gateaudit.replay.algorithms.interface import METER_QUOTA, algorithm_of
from gateaudit.replay.binding import Binding
from gateaudit.replay.charges import on_one_counter
from gateaudit.replay.limiter import Limiter, as_meter
from gateaudit.replay.traffic import Batch, Traffic


@dataclass(frozen=True)
class Readings:
    rows: Flags
    """The requests of the batch that the limit applies to. The rest has a value for each."""
    used: Integers
    """With the request itself. Refused ones count too, so that it shows demand."""
    capacity: Integers
    window_us: Integers
    """The start of its window, or for a limit without windows, of a period on the clock."""


class Meter:
    """Reads one limit. It must see every batch, in order."""

    def __init__(self, traffic: Traffic, bindings: Sequence[Binding], own: Binding) -> None:
        self._own = own
        self.limiter = Limiter.bound(on_one_counter(bindings, own), traffic.requests, as_meter)

    def read(self, batch: Batch) -> Readings:
        own, algorithm = self._own, algorithm_of(self._own.limit)
        rows = own.applies[batch.subject]
        decisions = self.limiter.decide(batch)
        subjects, times = batch.subject[rows], batch.time_us[rows]
        variant = own.variant[subjects]
        capacity = np.array([each.capacity or 0 for each in own.variants])[variant]
        periods = np.array([each.period_us or MINUTE for each in own.variants])[variant]
        if algorithm.family == "bucket":
            used = np.maximum(capacity - decisions.remaining[rows], 0)
            used += decisions.limited[rows] * own.costs[subjects]
        else:
            used = METER_QUOTA - decisions.remaining[rows]
        ends = times + decisions.reset_us[rows]
        starts = ends - periods if algorithm.frees_all_at_once else times - times % periods
        return Readings(rows, used, capacity, starts)
