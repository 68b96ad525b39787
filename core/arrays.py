"""Small steps between Arrow and NumPy."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Flags = NDArray[np.bool_]
Integers = NDArray[np.int64]
Bytes = NDArray[np.uint8]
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


def offsets_of(texts: pa.Array) -> NDArray[Any]:
    """Where each text starts in `bytes_of`, and where the last one ends."""
    kind = np.int64 if pa.types.is_large_string(texts.type) else np.int32
    return np.frombuffer(texts.buffers()[1], kind)[texts.offset :][: len(texts) + 1]


def bytes_of(texts: pa.Array) -> Bytes:
    """The buffer that the texts are in, which may hold others too."""
    return np.frombuffer(texts.buffers()[2] or b"", np.uint8)


def content_of(texts: pa.Array) -> Bytes:
    """Their own bytes, one text after the other."""
    offsets = offsets_of(texts)
    return bytes_of(texts)[offsets[0] : offsets[-1]]


def size_of(texts: pa.Array) -> int:
    """Their bytes, all told."""
    offsets = offsets_of(texts)
    return int(offsets[-1] - offsets[0])


def texts_in(data: Bytes | bytes, offsets: NDArray[Any], is_valid: Flags | None = None) -> pa.Array:
    """Nothing is copied."""
    kind = pa.large_string() if offsets.dtype == np.int64 else pa.string()
    validity = None
    if is_valid is not None and not is_valid.all():
        validity = pa.py_buffer(np.packbits(is_valid, bitorder="little"))
    buffers = [validity, pa.py_buffer(offsets), pa.py_buffer(data)]
    return pa.Array.from_buffers(kind, len(offsets) - 1, buffers)


def room_for(count: int, kind: type[np.generic]) -> NDArray[Any]:
    """Like `np.empty`, which would have the system clear new pages. Arrow uses its own again."""
    return np.frombuffer(pa.allocate_buffer(count * np.dtype(kind).itemsize), kind)
