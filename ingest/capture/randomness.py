"""Telling random tokens from words, slugs and names.

A run of characters is priced twice, in bits: as text, where each character has a cost that depends
on the one before it, and as random draws from the smallest usual alphabet that holds it. Text is
cheap as text. A token is cheaper as random.
"""

import itertools
import math
from functools import cache
from string import ascii_lowercase, ascii_uppercase, digits

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from gateaudit.core.arrays import Flags, Integers, content_of, offsets_of, texts_in
from gateaudit.store.schema import MASK

UUID = "-".join(f"[0-9a-fA-F]{{{length}}}" for length in (8, 4, 4, 4, 12))
LEAST_LENGTH = 20
_LEAST_VALUE_LENGTH = 12
MAYBE_RANDOM = (
    r"[A-Za-z0-9]{20}|[g-zG-Z_+][\w+-]{19}|[\w+-]{19}[g-zG-Z_+]|[\w+-]{9}[g-zG-Z_+][\w+-]{10}"
    rf"|=[\w+-]{{{_LEAST_VALUE_LENGTH}}}|[A-Z][\w+/]{{2,}}[A-Z]"
)
"""A quick test that every text with a random run passes, and a path with only a UUID does not."""

# The bits that a letter costs after a to z, and in the last row at the start of a word. From counts
# of letter pairs in English (40%), program identifiers (30%), German, Spanish and French.
_LETTER_BITS = """
    a5448657486343a59343567867
    3688397936938837b357499b68
    396939a24b458a2a947459bb7a
    3785187838a58838a558488b7a
    57446667698453768234767576
    398834792b948839a3654b9b69
    389919554a947549b4464a9b78
    289828893a856639b5545a7b69
    5645465a99845246853495a7b6
    2bbb29bb4bbbbb29b86b299bbb
    4787277639848547a534596b69
    377527893a837837a955579b49
    2487289a3b974733b9575aab7a
    48433638486785578833669a87
    66457658696442549344465788
    398737953ba49934b3545a9b6b
    9b9899bb8bbbb9b9b77b0bbbbb
    366527683a7755379544578a68
    484837743a7667447832587b69
    386828942b967848a345597b67
    5555455849834374a33498a898
    2a8a19aa2bb99a49b79a79aa9b
    278738942b85843893476b8b8a
    483837a63ba77953a982688759
    4556476749854453b5346968a8
    378a28783b968748a986396b65
    44344445577546548434565a97
"""
_CHARACTERS = ascii_lowercase + ascii_uppercase + digits + "_-+"
_OTHER = len(_CHARACTERS)
_LOWER, _UPPER, _DIGIT, _SEPARATOR = range(4)
# The bits that a kind of character costs after each kind. A run starts as if after a separator.
_KIND_BITS = (
    (0.2, 2.5, 4.0, 2.5),
    (0.6, 0.2, 4.0, 2.5),
    (4.0, 3.5, 0.3, 1.5),
    (0.3, 0.6, 2.0, 5.0),
)
# What a run holds, as bits: a to f, g to z, A to F, G to Z, digits, and separators.
_HOLDS = np.array([1] * 6 + [2] * 20 + [4] * 6 + [8] * 20 + [16] * 10 + [32] * 3 + [0], np.uint8)
# A long run is masked unless it is clearly text, and a short value only if it is clearly random.
_LONG_MARGIN_BITS, _SHORT_MARGIN_BITS = -3.0, 2.0
# With both letter cases the alphabet is large, which puts real words much further below random.
_MIXED_MARGIN_BITS = -12.0


def _kind(code: int) -> int:
    return min(code // 26, _DIGIT) if code < 62 else _SEPARATOR


@cache
def _tables() -> tuple[NDArray[np.uint8], NDArray[np.float64], NDArray[np.float64]]:
    """Each byte's code; the cost of each code after each code; and the cost of a random draw."""
    codes = np.full(256, _OTHER, np.uint8)
    codes[list(_CHARACTERS.encode())] = range(_OTHER)
    letters = [[int(each, 16) for each in row] for row in _LETTER_BITS.split()]
    text_bits = np.zeros((_OTHER + 1, _OTHER + 1))
    for before, own in itertools.product(range(_OTHER + 1), range(_OTHER)):
        kinds = _kind(before), _kind(own)
        starts_word = kinds[0] >= _DIGIT or kinds == (_LOWER, _UPPER)
        letter = letters[26 if starts_word else before % 26][own % 26]
        which = {_DIGIT: math.log2(10), _SEPARATOR: 0}.get(kinds[1], letter)
        text_bits[before, own] = _KIND_BITS[kinds[0]][kinds[1]] + which
    return codes, text_bits, np.log2([_alphabet_size(holds) for holds in range(64)])


def _alphabet_size(holds: int) -> int:
    has_digits, has_separators = holds & 16, holds & 32
    cases = bool(holds & 3) + bool(holds & 12)
    if has_separators:
        # Digits with separators are dates and the like, so they get a size that text always beats.
        return (1000, 40, 64)[cases]
    if cases == 1 and not holds & 10:
        return 16
    return max(26 * cases + (10 if has_digits else 0), 1)


class _Bytes:
    """Some texts as one array, with the means to price any span of it."""

    def __init__(self, texts: pa.Array) -> None:
        self.data, offsets = _buffers(texts)
        table, text_bits, self._random_bits = _tables()
        self.codes = table[self.data]
        self.starts_text = np.zeros(len(self.data) + 1, bool)
        self.starts_text[offsets] = True
        before = np.where(self.starts_text[:-1], _OTHER, np.roll(self.codes, 1))
        self._spent = np.concatenate(([0], np.cumsum(text_bits[before, self.codes])))
        self._holds = np.append(_HOLDS[self.codes], np.uint8(0))

    def runs(self, inside: Flags) -> tuple[Integers, Integers]:
        edged = np.concatenate(([False], inside, [False]))
        continues = edged[:-1] & edged[1:] & ~self.starts_text
        return np.flatnonzero(edged[1:] & ~continues), np.flatnonzero(edged[:-1] & ~continues)

    def holds(self, starts: Integers, ends: Integers) -> NDArray[np.uint8]:
        bounds = np.column_stack((starts, ends)).ravel()
        return np.asarray(np.bitwise_or.reduceat(self._holds, bounds)[::2])

    def text_bits(self, starts: Integers, ends: Integers) -> NDArray[np.float64]:
        return self._spent[ends] - self._spent[starts]

    def surplus(self, starts: Integers, ends: Integers) -> NDArray[np.float64]:
        """How many more bits each span costs as text than as random."""
        as_random = (ends - starts) * self._random_bits[self.holds(starts, ends)]
        return self.text_bits(starts, ends) - as_random


def _buffers(texts: pa.Array) -> tuple[NDArray[np.uint8], Integers]:
    texts = texts.cast(pa.large_string()).fill_null("")
    offsets, data = offsets_of(texts), content_of(texts)
    return data, offsets - offsets[0]


def without_random(texts: pa.Array) -> pa.Array:
    """Masks each random run of 20 characters or more, or of 12 after `=`, but no UUID."""
    texts = texts.cast(pa.string())
    suspect = pc.match_substring_regex(texts, MAYBE_RANDOM).fill_null(False)
    if not suspect.true_count:
        return texts
    own = texts.filter(suspect)
    blanked = pc.replace_substring_regex(own, UUID, " " * 36)
    starts, ends = _random_spans(_Bytes(blanked))
    data, offsets = _buffers(own)
    data, steps = data.copy(), np.zeros(len(data) + 1, np.int8)
    data[(starts[:, None] + np.arange(len(MASK))).ravel()] = ord(MASK[0])
    steps[starts + len(MASK)] = 1
    steps[ends] -= 1
    kept = np.cumsum(steps[:-1], dtype=np.int8) == 0
    offsets = np.concatenate(([0], np.cumsum(kept)))[offsets]
    masked = texts_in(data[kept].tobytes(), offsets).cast(pa.string())
    return pc.replace_with_mask(texts, suspect, masked)


def _random_spans(text: _Bytes) -> tuple[Integers, Integers]:
    starts, ends = text.runs(text.codes < _OTHER)
    lengths, surplus = ends - starts, text.surplus(starts, ends)
    margins = np.where(
        _has_both_cases(text.holds(starts, ends)), _MIXED_MARGIN_BITS, _LONG_MARGIN_BITS
    )
    is_random = (lengths >= LEAST_LENGTH) & (surplus > margins)
    # A wordy prefix, as in `invitation_...`, must not hide the token after it.
    first, last = text.runs(text.codes < _CHARACTERS.index("_"))
    first, last = first[last - first >= LEAST_LENGTH], last[last - first >= LEAST_LENGTH]
    inner = first[text.surplus(first, last) > _LONG_MARGIN_BITS]
    is_random[np.searchsorted(starts, inner, side="right") - 1] = True
    is_value = (text.data[starts - 1] == ord("=")) & (lengths >= _LEAST_VALUE_LENGTH)
    is_number = text.holds(starts, ends) == 16
    is_epoch = is_number & (text.data[starts] == ord("1")) & np.isin(lengths, (13, 16, 19))
    is_random |= is_value & ((surplus > _SHORT_MARGIN_BITS) | is_number) & ~is_epoch
    spans = (starts[is_random], ends[is_random]), _base64_spans(text, starts, ends, is_random)
    return np.concatenate([each[0] for each in spans]), np.concatenate([each[1] for each in spans])


def _has_both_cases(holds: NDArray[np.uint8]) -> Flags:
    return np.asarray((holds & 3 > 0) & (holds & 12 > 0))


def _base64_spans(
    text: _Bytes, starts: Integers, ends: Integers, taken: Flags
) -> tuple[Integers, Integers]:
    """Standard base64 has slashes, which cut a token into runs that are each too short."""
    lengths, surplus = ends - starts, text.text_bits(starts, ends) - 6 * (ends - starts)
    is_version = (lengths <= 3) & (text.data[starts] == ord("v"))
    is_word = ~_has_both_cases(text.holds(starts, ends)) & (lengths > 3) & (surplus < -4)
    fits = ~taken & ~is_version & ~is_word & (surplus > _MIXED_MARGIN_BITS)
    # Two more, so that looking past either end of the data finds no slash.
    is_slash = np.append(text.data == ord("/"), [False, False])
    apart = starts[1:] - ends[:-1]
    linked = (apart <= 2) & is_slash[ends[:-1]] & is_slash[starts[1:] - 1] & fits[1:] & fits[:-1]
    linked &= ~text.starts_text[ends[:-1]] & ~text.starts_text[starts[1:] - 1]
    linked &= ~text.starts_text[starts[1:]]
    first, last = starts[fits & ~np.append(False, linked)], ends[fits & ~np.append(linked, False)]
    # A slash at either end may be part of it.
    length = last - first + (is_slash[last] & ~text.starts_text[last]) + is_slash[first - 2]
    is_token = (length >= LEAST_LENGTH) & _has_both_cases(text.holds(first, last))
    is_token &= text.text_bits(first, last) > 5.2 * (last - first)
    return first[is_token], last[is_token]
