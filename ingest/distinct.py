"""Doing costly work once for each distinct value: logs repeat callers, routes and body shapes."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from gateaudit.ingest.sql import Connection, Steps

Codes = NDArray[np.int32]
Columns = dict[str, pa.Array]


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


def per_distinct(
    cursor: Connection, inputs: Columns, steps: Steps, outputs: Mapping[str, str | None]
) -> Columns:
    values, codes = distinct(inputs)
    results = compute(cursor, values, steps, outputs)
    return {name: spread(column, codes) for name, column in results.items()}
