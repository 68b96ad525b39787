"""Columns whose values repeat, kept as a dictionary of the values and a number for each row."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from gateaudit.core.arrays import Flags

Codes = NDArray[np.int32]
ENCODE_FROM_ROWS = 5000
"""For fewer, a second query costs more than it saves."""
_SAMPLE_ROWS = 1000
_MOST_DISTINCT_IN_SAMPLE = 0.95


def is_encoded(column: pa.Array) -> bool:
    return bool(pa.types.is_dictionary(column.type))


def decoded(column: pa.Array) -> pa.Array:
    return column.dictionary_decode() if is_encoded(column) else column


def encoded_if_repeating(texts: pa.Array) -> pa.Array:
    is_worth_it = len(texts) >= ENCODE_FROM_ROWS and not is_encoded(texts) and _repeats(texts)
    return pc.dictionary_encode(texts) if is_worth_it else texts


def _repeats(texts: pa.Array) -> bool:
    sample = texts[:_SAMPLE_ROWS]
    distinct: int = pc.count_distinct(sample, mode="all").as_py()
    return distinct < _MOST_DISTINCT_IN_SAMPLE * len(sample)


def spread(values: pa.Array, codes: Codes | pa.Array) -> pa.Array:
    """Gives each row its value. Text stays dictionary-encoded, as Parquet will store it."""
    if values.null_count == len(values):
        return pa.nulls(len(codes), values.type)
    if not pa.types.is_string(values.type) and not is_encoded(values):
        return values.take(codes)
    encoded = pc.dictionary_encode(values)
    return pa.DictionaryArray.from_arrays(
        encoded.indices.take(codes), encoded.dictionary, safe=False
    )


def for_each_value(function: Callable[[pa.Array], pa.Array], column: pa.Array) -> pa.Array:
    """For a function that gives one result for each value, and NULL for NULL."""
    if is_encoded(column):
        return spread(function(column.dictionary), column.indices)
    return function(column)


def _used(codes: Codes, count: int) -> Flags:
    is_used = np.zeros(count, bool)
    is_used[codes] = True
    return is_used


def is_each_used(codes: Codes, count: int) -> bool:
    return len(codes) > 0 and (count == 1 or bool(_used(codes, count).all()))


def without_unused(column: pa.Array) -> pa.Array:
    """A dictionary keeps the values of rows that were filtered out."""
    if not is_encoded(column):
        return column
    codes, count = column.indices.drop_null().to_numpy(), len(column.dictionary)
    if is_each_used(codes, count):
        return column
    return spread(pc.if_else(_used(codes, count), column.dictionary, None), column.indices)
