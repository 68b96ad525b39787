"""Parts of many lines at once, known by where they start and end, so that nothing is copied."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from gateaudit.core.arrays import Bytes, Flags, Integers, content_of, offsets_of, texts_in

_Words = NDArray[np.uint64]


class _Places:
    """Where one byte occurs, as a bit for each position. Listing them would take far longer."""

    def __init__(self, data: Bytes, byte: int) -> None:
        self._words = np.zeros(len(data) // 64 + 2, np.dtype("<u8"))
        bits = np.packbits(data == byte, bitorder="little")
        self._words.view(np.uint8)[: len(bits)] = bits
        firsts = np.arange(0, 64 * len(self._words), 64) + _zeros_before(self._words)
        firsts[self._words == 0] = len(data)
        self._after_word = np.minimum.accumulate(firsts[:0:-1])[::-1].copy()

    def next(self, positions: Integers) -> Integers:
        """The first place at or after each position, or else the end of the data."""
        words, rest = self._from(positions)
        return np.where(rest != 0, positions + _zeros_before(rest), self._after_word.take(words))

    def count(self, starts: Integers, ends: Integers) -> Integers:
        to_end_of_word = np.cumsum(np.bitwise_count(self._words), dtype=np.int64)
        before_start, before_end = (
            to_end_of_word.take(words) - np.bitwise_count(rest)
            for words, rest in map(self._from, (starts, ends))
        )
        return np.asarray(before_end - before_start)

    def _from(self, positions: Integers) -> tuple[Integers, _Words]:
        """The word that each position is in, and its bits from there on."""
        words = positions >> 6
        return words, self._words.take(words) >> (positions & 63).view(np.uint64)


def _zeros_before(words: _Words) -> NDArray[np.uint8]:
    return np.asarray(np.bitwise_count((words - 1) & ~words))


class _Text:
    def __init__(self, data: Bytes) -> None:
        self.data = data
        self.places = cache(lambda sign: _Places(data, ord(sign)))


@dataclass(frozen=True)
class Spans:
    """One part of each line."""

    text: _Text
    starts: Integers
    ends: Integers

    @staticmethod
    def of(lines: pa.Array) -> "Spans":
        offsets = offsets_of(lines).astype(np.int64)
        offsets -= offsets[0]
        return Spans(_Text(content_of(lines)), offsets[:-1], offsets[1:])

    def partition(self, sign: str) -> tuple["Spans", Flags, "Spans"]:
        """As `str.partition`, for one ASCII character."""
        cuts = np.minimum(self.text.places(sign).next(self.starts), self.ends)
        is_found = cuts < self.ends
        return replace(self, ends=cuts), is_found, replace(self, starts=cuts + is_found)

    def contains(self, sign: str) -> Flags:
        return self.text.places(sign).next(self.starts) < self.ends

    def count(self, sign: str) -> Integers:
        return self.text.places(sign).count(self.starts, self.ends)

    def equals(self, literal: str) -> Flags:
        is_as_long: Flags = self.ends - self.starts == len(literal.encode())
        return is_as_long & self._has(literal, self.starts)

    def between(self, before: str, after: str) -> tuple[Flags, "Spans"]:
        """Which start and end so, and for those what lies between."""
        starts, ends = self.starts + len(before.encode()), self.ends - len(after.encode())
        fits = (starts <= ends) & self._has(before, self.starts) & self._has(after, ends)
        starts = np.minimum(starts, self.ends)
        return fits, Spans(self.text, starts, np.maximum(starts, ends))

    def _has(self, literal: str, positions: Integers) -> Flags:
        data = self.text.data
        found = np.full(len(positions), len(data) > 0 or not literal)
        for shift, byte in enumerate(literal.encode()[: len(data)]):
            found &= data[shift:].take(positions, mode="clip") == byte
        return found

    def texts(self, wanted: Flags) -> pa.Array:
        """NULL for the other lines, in which a span may end inside a character."""
        # To Arrow, the gaps between the spans are texts as well.
        bounds = np.empty(2 * len(wanted), np.int32)
        bounds[0::2], bounds[1::2] = self.starts, self.ends
        rows = pa.array(np.arange(0, len(bounds), 2), mask=None if wanted.all() else ~wanted)
        return texts_in(self.text.data, bounds).take(rows)
