"""The most that each subject had in use of a limit. On a large store, only the new is replayed."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from gateaudit.core.arrays import Integers
from gateaudit.core.sql import Database, Table
from gateaudit.replay.binding import Binding
from gateaudit.replay.chapters import Chapters
from gateaudit.replay.memory import Memory
from gateaudit.replay.meter import Meter
from gateaudit.replay.traffic import Batch, Traffic
from gateaudit.store.pieces import adding_up

_COLUMNS = {
    "signature": "UBIGINT",
    **dict.fromkeys(("limit_position", "quota", "bucket", "used"), "BIGINT"),
}


def peak_uses(
    traffic: Traffic, bindings: Sequence[Binding], database: Database, bucket_us: int
) -> Table:
    """A window is in the bucket of time that it starts in. Of several, the highest counts."""
    view, signatures = traffic.view, traffic.subjects["signature"]
    meters = [Meter(traffic, bindings, each) for each in bindings]

    def read(batch: Batch, _: int) -> Iterator[pa.Table]:
        for binding, meter in zip(bindings, meters, strict=True):
            readings = meter.read(batch)
            subjects, buckets = batch.subject[readings.rows], readings.window_us // bucket_us
            rows = _highest(readings.used, buckets * len(signatures) + subjects)
            if len(rows := rows[traffic.reported[subjects[rows]]]):
                own = (each[rows] for each in (readings.capacity, buckets, readings.used))
                positions = np.full(len(rows), binding.position)
                yield pa.table([signatures.take(subjects[rows]), positions, *own], [*_COLUMNS])

    table = database.empty_table("peak_uses", _COLUMNS)
    if any(each.applies.any() for each in bindings):
        memory = Memory([each.limiter for each in meters], signatures)
        start = np.array([view.snapshot.extent.first_us])
        settings = "peaks", view.policy.limits_key, bucket_us
        chapters = Chapters(traffic, memory, start, settings=settings)
        table.extend(chapters.run(read, adding_up({"used": "max"})))
    return table


def _highest(values: Integers, groups: Integers) -> Integers:
    """For each group, the position of a highest value."""
    encoded = pa.array(groups).dictionary_encode()
    codes, count = encoded.indices.to_numpy(), len(encoded.dictionary)
    highest, positions = np.full((2, count), np.iinfo(np.int64).min)
    np.maximum.at(highest, codes, values)
    rows = np.flatnonzero(values == highest[codes])
    positions[codes[rows]] = rows
    return np.asarray(positions)
