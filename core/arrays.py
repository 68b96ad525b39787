"""Small steps between Arrow and NumPy."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Flags = NDArray[np.bool_]
Integers = NDArray[np.int64]
Columns = dict[str, pa.Array]


def flags(column: pa.Array) -> Flags:
    """NULL counts as false."""
    return np.array(column.fill_null(False).to_numpy(zero_copy_only=False), bool)


def has_values(column: pa.Array) -> bool:
    return bool(column.null_count < len(column))


def columns_of(table: pa.Table) -> Columns:
    # combine_chunks copies even a single chunk.
    return {
        name: column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
        for name, column in zip(table.column_names, table.columns, strict=True)
    }


def where(columns: Columns, wanted: Flags) -> Columns:
    if wanted.all():
        return dict(columns)
    if not wanted.any():
        return {name: column[:0] for name, column in columns.items()}
    mask = pa.array(wanted)
    return {name: column.filter(mask) for name, column in columns.items()}
