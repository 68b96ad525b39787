"""The most that each subject had in use of a limit. On a large store, only the new is replayed."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from gateaudit.core.sql import Database, Table
from gateaudit.replay.binding import Binding
from gateaudit.replay.chapters import Chapters
from gateaudit.replay.memory import Memory
from gateaudit.replay.meter import Meter
from gateaudit.replay.traffic import Batch, Traffic

_COLUMNS = {"signature": "UBIGINT", "quota": "BIGINT", "used": "BIGINT", "limit_position": "BIGINT"}


def peak_uses(traffic: Traffic, bindings: Sequence[Binding], database: Database) -> Table:
    """A subject may have many rows for one limit, of which the highest counts."""
    view, signatures = traffic.view, traffic.subjects["signature"]
    meters = [Meter(traffic, bindings, each) for each in bindings]

    def read(batch: Batch, _: int) -> Iterator[pa.Table]:
        for binding, meter in zip(bindings, meters, strict=True):
            readings = meter.read(batch)
            subjects = batch.subject[readings.rows]
            used, quota = np.full((2, len(signatures)), -1)
            np.maximum.at(used, subjects, readings.used)
            quota[subjects] = readings.capacity
            if len(seen := np.flatnonzero((used >= 0) & traffic.reported)):
                positions = np.full(len(seen), binding.position)
                yield pa.table(
                    [signatures.take(seen), quota[seen], used[seen], positions], [*_COLUMNS]
                )

    table = database.empty_table("peak_uses", _COLUMNS)
    if any(each.applies.any() for each in bindings):
        memory = Memory([each.limiter for each in meters], signatures)
        start = np.array([view.snapshot.extent.first_us])
        table.extend(
            Chapters(traffic, memory, start, settings=("peaks", view.policy.limits_key)).run(read)
        )
    return table
