"""A JSON text's skeleton: the text with its values blanked. Thousands of texts share one.

One quick pass finds the skeletons, and all that concerns keys and types is then worked out once for
each. It is only a short cut: DuckDB gets whatever it does not understand, and all small inputs.
"""

import importlib
import itertools
import json
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from types import ModuleType

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from gateaudit.core.arrays import (
    Bytes,
    Flags,
    Integers,
    bytes_of,
    flags,
    offsets_of,
    room_for,
    size_of,
    texts_in,
)
from gateaudit.core.dictionaries import Codes, decoded, spread

KeyPath = tuple[str, ...]
COMPILE_FROM_BYTES = 30 << 20
"""Only logs of over 120 MB have blocks this large. Smaller ones do not repay loading numba."""
PADDING = 96
"""Texts are copied unless their buffer goes on for this many bytes."""
_LOOPS = "gateaudit.ingest.parse.json_loops"


def is_worth_compiling(texts: pa.Array) -> bool:
    return _LOOPS in sys.modules or size_of(texts) >= COMPILE_FROM_BYTES


def _loops() -> ModuleType:
    return importlib.import_module(_LOOPS)


@dataclass(frozen=True)
class _Pass:
    data: Bytes
    stops: NDArray[np.uint32]
    """A bit for each byte at which a string may stop being plain."""
    skeletons: pa.Array
    """Dictionary-encoded. NULL for a text that is not understood."""
    places: Integers
    firsts: Integers
    """For each row, the position of its first value among the places."""

    @staticmethod
    def over(texts: pa.Array, *, typed: bool) -> "_Pass":
        data, offsets, size = bytes_of(texts), offsets_of(texts).astype(np.int64), size_of(texts)
        data, offsets = data[offsets[0] :], offsets - offsets[0]
        if len(data) < size + PADDING:
            content, data = data[:size], room_for(size + PADDING, np.uint8)
            data[:size] = content
        data.flags.writeable = False
        # Untyped, a digit becomes two quotes. A value with its key takes four bytes or more.
        out = room_for(size * (2 - typed) + PADDING, np.uint8)
        places = room_for(1 if typed else size // 4 + 2 * len(texts) + 1, np.int64)
        stops = room_for((size + PADDING) // 32, np.uint32)
        ends, firsts = np.zeros((2, len(offsets)), np.int64)
        numbers = np.empty(len(texts), np.int32)
        count = _loops().write_skeletons(
            data, stops, offsets, typed, out, ends, numbers, places, firsts
        )
        written = texts_in(out, ends[: count + 1].astype(np.int32))
        skeletons = spread(written, pa.array(numbers, mask=(numbers < 0) | flags(texts.is_null())))
        return _Pass(data, stops, skeletons, places, firsts[:-1])


def typed_skeletons(texts: pa.Array) -> pa.Array:
    """Each has the keys and types of its text. A text that is not understood stands for itself."""
    if not is_worth_compiling(texts):
        return texts
    found = _Pass.over(texts, typed=True).skeletons
    if found.null_count == texts.null_count:
        return found
    return pc.dictionary_encode(pc.coalesce(decoded(found), texts.cast(pa.string())))


class Cut:
    """Records, and where each value is that is in no list."""

    def __init__(self, texts: pa.Array) -> None:
        self._pass = _Pass.over(texts, typed=False)
        found = pc.dictionary_encode(self._pass.skeletons)
        others = pa.array([""] * bool(found.null_count), pa.string())
        self.skeletons: pa.Array = pa.concat_arrays([found.dictionary, others])
        """They have the records' keys. A last, empty one is for any that are not understood."""
        self.skeleton_of_row: Codes = found.indices.fill_null(len(found.dictionary)).to_numpy()
        self.is_understood = flags(found.is_valid())

    def values(self, paths: Sequence[KeyPath]) -> list[tuple[pa.Array, Flags]]:
        """For each: a string's text or any other value's JSON, and where a parser is needed."""
        loops, found, rows = _loops(), self._pass, len(self.skeleton_of_row)
        known = (_positions(each) if each else {} for each in self.skeletons.to_pylist())
        positions = np.array([[each.get(path, -1) for path in paths] for each in known], np.int64)
        layout = found.places, found.firsts, self.skeleton_of_row, positions
        rooms = loops.measure_values(*layout) + PADDING
        out = room_for(int(rooms.sum()), np.uint8)
        ends = room_for(len(paths) * (rows + 1), np.int32).reshape(len(paths), rows + 1)
        ends[:, 0], ways = np.cumsum(rooms) - rooms, np.empty((len(paths), rows), np.uint8)
        loops.write_values(found.data, found.stops, *layout, out, ends, ways)
        return [
            (texts_in(out, own, way != loops.NOTHING), way == loops.FOR_A_PARSER)
            for own, way in zip(ends, ways, strict=True)
        ]


def _positions(skeleton: str) -> dict[KeyPath, int]:
    """Numbers the values in the order in which they start. Of a repeated key, the first counts."""
    found, numbers = dict[KeyPath, int](), itertools.count()

    def walk(path: KeyPath, value: object, counts: bool) -> None:
        number, counts = next(numbers), counts and path not in found
        if counts:
            found[path] = number
        for key, inner in value if isinstance(value, tuple) else ():
            walk((*path, key), inner, counts)

    walk((), json.loads(skeleton, object_pairs_hook=tuple), True)
    return found
