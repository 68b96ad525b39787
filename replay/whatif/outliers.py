"""Which of a limit's own keys stand out: by their peak, or by having been refused."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gateaudit.core.arrays import Flags
from gateaudit.core.sql import Row
from gateaudit.core.units import MINUTE, Rate
from gateaudit.policies.limits import Limit
from gateaudit.replay.algorithms.interface import algorithm_of
from gateaudit.replay.algorithms.registry import new_limit
from gateaudit.replay.binding import Binding
from gateaudit.replay.meter import Meter
from gateaudit.replay.traffic import Traffic

_GAP = 1.5
_LEAST_PEAK = 10
_MOST_OUTLIERS = 50
_MOST_CAPPED = 100
_FAILING_SHARE = 0.9


def peak_period_us(limit: Limit) -> int:
    """A bucket has no window, so its keys are compared by their busiest minute or period."""
    return (
        max(limit.period_us, MINUTE) if algorithm_of(limit).family == "bucket" else limit.period_us
    )


class KeyUse:
    def __init__(self, traffic: Traffic, bindings: Sequence[Binding], scope: Flags) -> None:
        """`bindings` are those of one counter, and `scope` is the subjects to look at."""
        self._traffic, self._scope, self._limit = traffic, scope, bindings[0].limit
        key, self._keys = traffic.key(self._limit)
        _, examples = np.unique(self._keys, return_index=True)
        self._ids = key.labels().take(examples)
        # A header or a field that is a key is only a hash here.
        is_named = self._limit.key == ("caller",) or bool(self._limit.captured_keys)
        self._names = (
            pc.coalesce(traffic.subjects["caller"].take(examples), self._ids)
            if is_named
            else self._ids
        )
        self._peaks, self._refusals = np.zeros((2, len(examples)), np.int64)
        metered = list(map(_with_windows, bindings))
        meters = [Meter(traffic, metered, each) for each in metered]
        for batch in traffic.batches():
            inside = scope[batch.subject]
            np.add.at(self._refusals, self._keys[batch.subject[inside & batch.observed]], 1)
            for readings in (each.read(batch) for each in meters):
                own = inside[readings.rows]
                np.maximum.at(
                    self._peaks, self._keys[batch.subject[readings.rows][own]], readings.used[own]
                )

    def capped(self) -> list[Row]:
        worst = np.argsort(-self._refusals, kind="stable")[:_MOST_CAPPED]
        return [
            {"caller": self._names[each].as_py(), "observed_limited": int(self._refusals[each])}
            for each in worst[self._refusals[worst] > 0].tolist()
        ]

    def subjects_of(self, outliers: Sequence[Row]) -> Flags:
        return np.isin(self._keys, [each["key"] for each in outliers]) & self._scope

    def outliers(self) -> list[Row]:
        """The few keys above a clear gap in peak use and far above most."""
        ranked = np.argsort(-self._peaks, kind="stable")[: np.count_nonzero(self._peaks)]
        peak = self._peaks[ranked]
        # An override names one caller or one value of the key, and needs a rate to change.
        can_override = self._limit.is_by_caller or len(self._limit.key) == 1
        most = min(max(2, len(peak) // 10), (len(peak) - 1) // 2, _MOST_OUTLIERS)
        gaps = [
            count
            for count in range(1, most + 1)
            if peak[count - 1] >= max(_GAP * peak[count], 2 * np.median(peak), _LEAST_PEAK)
        ]
        found = ranked[: max(gaps, default=0) if can_override and self._limit.rate else 0]
        return list(map(self._outlier, found.tolist()))

    def _outlier(self, key: int) -> Row:
        traffic, subjects = self._traffic, np.flatnonzero((self._keys == key) & self._scope)
        view = traffic.view
        answers = view.database.row(
            f"""
            SELECT avg((status BETWEEN 400 AND 499)::INT) AS failing
            FROM {traffic.numbered} JOIN own USING (subject) JOIN {view} USING (id)
            WHERE NOT {view.told_to_wait}
            """,
            own=pa.table({"subject": subjects}),
        )
        caller = traffic.subjects["caller_id"][int(subjects[0])].as_py()
        is_callers = self._limit.is_by_caller and caller and self._limit.key != ("token",)
        is_one_caller = len(traffic.subjects["caller_id"].take(subjects).unique()) == 1
        is_callers = is_callers or (self._limit.captured_keys and caller and is_one_caller)
        return {
            "caller": self._names[key].as_py(),
            "caller_id": caller if is_callers else self._ids[key].as_py(),
            "peak": int(self._peaks[key]),
            "key": key,
            "fails": (answers["failing"] or 0) >= _FAILING_SHARE,
        }


def _with_windows(binding: Binding) -> Binding:
    limit = binding.limit
    if algorithm_of(limit).family != "bucket":
        return binding
    rate = Rate(1, peak_period_us(limit))
    window = new_limit(name=limit.name, algorithm="sliding_log", rate=rate, counter=limit.counter)
    return replace(binding, variants=[window] * len(binding.variants))
