"""Giving rejected lines a time, so that they count against the range that they fall in."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from gateaudit.core.arrays import Integers
from gateaudit.core.units import SECOND
from gateaudit.store.manifest import Segment
from gateaudit.store.segments import read_segment
from gateaudit.store.transaction import Transaction

_USUAL_GAP_US = SECOND


def dated_rejects(
    store: Transaction, rejects: Sequence[Segment], neighbours: Sequence[Segment]
) -> list[Segment]:
    """A line's time is estimated from the requests before and after it in its log."""
    sources = {number for each in rejects for number in each.parts}
    tables = [
        read_segment(store.folder, each, ["source", "record", "time"])
        for each in neighbours
        if each.kind == "requests" and not sources.isdisjoint(each.parts) and store.is_intact(each)
    ]
    known: dict[int, tuple[Integers, Integers]] = {}
    if tables:
        table = pa.concat_tables(tables).sort_by([("source", "ascending"), ("record", "ascending")])
        numbers, starts = np.unique(table["source"].to_numpy(), return_index=True)
        columns = (
            np.split(table[n].cast(pa.int64()).to_numpy(), starts[1:]) for n in ("record", "time")
        )
        known = dict(zip(numbers.tolist(), zip(*columns, strict=True), strict=True))
    # Where nothing new could be read, the lines follow the source's last stored request.
    for number, (rows, first, last) in store.manifest.spans().items():
        if number in sources and number not in known:
            known[number] = np.array([0, max(rows - 1, 1)]), np.array([first, last])
    return [
        store.writer.write("rejects", _dated(read_segment(store.folder, e), known)) for e in rejects
    ]


def _dated(table: pa.Table, known: dict[int, tuple[Integers, Integers]]) -> pa.Table:
    sources, records = table["source"].to_numpy(), table["record"].to_numpy()
    times, unknown = np.zeros(len(table), np.int64), np.ones(len(table), bool)
    for number in known.keys() & set(np.unique(sources).tolist()):
        own, (around, their_times) = sources == number, known[number]
        # The median, since one stray time would stretch a mean.
        gaps = np.diff(np.sort(their_times[-1000:]))
        pace = (
            max(np.median(gaps), np.mean(np.minimum(gaps, _USUAL_GAP_US)))
            if len(gaps)
            else _USUAL_GAP_US
        )
        if len(around) == 2:
            pace = abs(their_times[1] - their_times[0]) / (around[1] - around[0])
        beyond = records[own] - records[own].clip(around[0], around[-1])
        times[own] = np.interp(records[own], around, their_times) + beyond * pace
        unknown[own] = False
    return table.append_column("time", pa.array(times, pa.timestamp("us", "UTC"), mask=unknown))
