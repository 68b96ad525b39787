"""What limiters remember, as a table that later ones can go on from, though they have more keys."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gateaudit.core.arrays import Integers, flags
from gateaudit.replay import engine
from gateaudit.replay.algorithms import leases
from gateaudit.replay.limiter import Layout, Limiter

_SCHEMA = pa.schema(
    {
        "counters": pa.int32(),
        "subjects": pa.large_list(pa.uint64()),
        "state": pa.large_list(pa.int64()),
    }
)


class Memory:
    def __init__(self, limiters: Sequence[Limiter], signatures: pa.Array) -> None:
        """A key is known by the `signatures` of its subjects, so no caller is named."""
        self._limiters, self._signatures = limiters, signatures
        self._layouts = [(each.state, own) for each in limiters for own in each.layouts]

    @property
    def kind(self) -> object:
        """Equal for memories that fit each other. Otherwise each key depends only on itself."""
        return [
            [
                (own.name, own.table[0].algorithm, own.table[0].nodes)
                # Limits that share a counter also share the highest of these.
                + (own.table[0].spent_at_start,) * isinstance(own.name[0], str)
                for own in (layout.counters for layout in limiter.layouts)
            ]
            for limiter in self._limiters
        ]

    def reset(self, log_start_us: int) -> None:
        for limiter in self._limiters:
            limiter.reset(log_start_us)

    def expect(self, share: float) -> None:
        """Only this share of the requests is left, which may not be worth loading numba for."""
        work = int(sum(each.work for each in self._limiters) * share)
        for limiter in self._limiters:
            limiter.work = work

    def table(self) -> pa.Table:
        """A row for each key."""
        tables = [_SCHEMA.empty_table()]
        for number, (state, layout) in enumerate(self._layouts):
            keys, sizes = layout.key_of_subject, _sizes(layout)
            subjects = layout.counters.subjects[np.argsort(keys, kind="stable")]
            columns = [
                np.full(len(sizes), number, np.int32),
                _lists(np.bincount(keys), self._signatures.take(subjects)),
                _lists(sizes, pa.array(state[_places(layout.offsets, sizes)])),
            ]
            tables.append(pa.table(columns, _SCHEMA))
        return pa.concat_tables(tables)

    def restore(self, table: pa.Table) -> bool:
        """After a `reset`. False if some key has less room than it had."""
        for number, (state, layout) in enumerate(self._layouts):
            own = table.filter(pc.equal(table["counters"], number))
            subjects, saved = (own[each].combine_chunks() for each in ("subjects", "state"))
            signatures = self._signatures.take(layout.counters.subjects)
            found = pc.index_in(subjects.flatten(), signatures)
            rows = pc.list_parent_indices(subjects).to_numpy()[flags(found.is_valid())]
            keys = layout.key_of_subject[found.drop_null().to_numpy()]
            keys, firsts = np.unique(keys, return_index=True)
            if not _write(state, layout, keys, saved.take(rows[firsts])):
                return False
        return True


def _write(state: Integers, layout: Layout, keys: Integers, saved: pa.Array) -> bool:
    sizes, had = _sizes(layout)[keys], pc.list_value_length(saved).to_numpy()
    if (had > sizes).any():
        return False
    fits = had == sizes
    state[_places(layout.offsets[keys[fits]], sizes[fits])] = saved.filter(fits).flatten()
    # A ring has only as many entries as its key has requests, so it grows with the log.
    for key, old in zip(keys[~fits].tolist(), saved.filter(~fits).to_pylist(), strict=True):
        new, was, size = old[: engine.HEADER_WORDS], old[engine.NODE_WORDS], int(layout.words[key])
        new[engine.NODE_WORDS] = size
        for node in range(engine.HEADER_WORDS, len(old), was):
            new += leases.widened(old[node : node + was], size)
        state[layout.offsets[key] :][: len(new)] = new
    return True


def _sizes(layout: Layout) -> Integers:
    return engine.HEADER_WORDS + layout.words * layout.counters.table[0].nodes


def _places(starts: Integers, sizes: Integers) -> Integers:
    return np.arange(sizes.sum()) + (starts - (np.cumsum(sizes) - sizes)).repeat(sizes)


def _lists(lengths: Integers, values: pa.Array) -> pa.Array:
    return pa.LargeListArray.from_arrays(np.append(0, np.cumsum(lengths)), values)
