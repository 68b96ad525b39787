"""Doing costly work once for each distinct value: logs repeat callers, routes and body shapes."""

from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from gateaudit.ingest.sql import Connection, Steps

Codes = NDArray[np.int32]
Columns = dict[str, pa.Array]
_MOST_REMEMBERED_BYTES = 4 << 20


def distinct_rows(columns: Sequence[pa.Array]) -> tuple[Codes, Codes]:
    """Numbers the distinct rows. Returns each row's number, and one example row for each."""
    first, *others = [each for each in columns if each.null_count < len(each)] or columns[:1]
    codes, count = _encoded(first)
    for column in others:
        more, more_count = _encoded(column)
        if more_count > 1:
            codes, count = _encoded(pa.array(codes.astype(np.int64) * more_count + more))
    examples = np.empty(count, np.int32)
    examples[codes] = np.arange(len(codes), dtype=np.int32)
    return codes, examples


def _encoded(column: pa.Array) -> tuple[Codes, int]:
    if pa.types.is_dictionary(column.type):
        column = column.indices
    encoded = pc.dictionary_encode(column, null_encoding="encode")
    return encoded.indices.to_numpy(), len(encoded.dictionary)


def spread(values: pa.Array, codes: Codes | pa.Array) -> pa.Array:
    """Gives each row its value. Text stays dictionary-encoded, as Parquet will store it."""
    if not pa.types.is_string(values.type):
        return values.take(codes)
    encoded = pc.dictionary_encode(values)
    return pa.DictionaryArray.from_arrays(
        encoded.indices.take(codes), encoded.dictionary, safe=False
    )


def columns_of(table: pa.Table) -> Columns:
    # combine_chunks copies even a single chunk.
    return {
        name: column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
        for name, column in zip(table.column_names, table.columns, strict=True)
    }


def compute(
    cursor: Connection, inputs: Columns, steps: Steps, outputs: Mapping[str, str | None]
) -> Columns:
    cursor.register("inputs", pa.table(inputs))
    return columns_of(cursor.sql(steps.select(outputs, "inputs")).to_arrow_table())


def compute_where(
    cursor: Connection, needed: pa.Array, inputs: Columns, steps: Steps, outputs: Mapping[str, str]
) -> Columns:
    """For work that is slow even to plan, and that few rows need. The other rows get NULL."""
    found = compute(
        cursor, {name: each.filter(needed) for name, each in inputs.items()}, steps, outputs
    )
    return {
        name: pc.replace_with_mask(pa.nulls(len(needed), each.type), needed, each)
        for name, each in found.items()
    }


def distinct(inputs: Columns) -> tuple[Columns, Codes]:
    codes, examples = distinct_rows(list(inputs.values()))
    return {name: column.take(examples) for name, column in inputs.items()}, codes


class PerDistinct:
    """A query that runs once for each distinct input, however many blocks repeat it."""

    def __init__(self, outputs: Callable[[Steps, Collection[str]], Mapping[str, str]]) -> None:
        """`outputs` also gets the names of the inputs that have any value."""
        self._outputs = outputs
        self._known: tuple[pa.Array, Columns] = pa.array([], pa.string()), {}

    def __call__(self, cursor: Connection, inputs: Columns) -> Columns:
        values, codes = distinct(inputs)
        texts = [each.cast(pa.string()) for each in values.values()]
        keys = pc.binary_join_element_wise(
            *texts, "\0", null_handling="replace", null_replacement="\1"
        )
        known, results = self._known
        fresh = pc.invert(pc.is_in(keys, known))
        if fresh.true_count:
            values = {name: each.filter(fresh) for name, each in values.items()}
            steps, given = Steps(), [n for n, each in values.items() if each.null_count < len(each)]
            found = compute(cursor, values, steps, self._outputs(steps, given))
            known = pa.concat_arrays([known, keys.filter(fresh)])
            results = {
                n: pa.concat_arrays([results.get(n, each[:0]), each]) for n, each in found.items()
            }
            # Threads may overwrite each other's additions, which only costs repeating them.
            if known.nbytes < _MOST_REMEMBERED_BYTES:
                self._known = known, results
        rows = pc.index_in(keys, known)
        return {name: spread(each.take(rows), codes) for name, each in results.items()}
