"""Searching many texts for many patterns.

RE2 decides, as everywhere else. But in a large block Hyperscan, which is ten times quicker, first
rules out the texts that cannot match.
"""

import itertools
import re
import threading
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gateaudit.core.arrays import Flags, flags, offsets_of, size_of
from gateaudit.store.plan import WORD_ENDS, WORD_STARTS

SIFT_FROM_BYTES = 3 << 20
"""Less does not repay compiling the patterns."""
_PIECE_BYTES = 1 << 18
_ROWS_FOR_A_HIT = 8
"""Each hit is a call into Python. With more of them, RE2 alone is quicker."""
# The engines may differ on any other escape, flag or character, and on a text's very ends.
_READ_ALIKE = re.compile(
    r"(?:\\[bdDwWsSnrt!-/:-@\[-`{-~ ]|\(\?(?:i?:|i\)|P?<\w+>)|\((?!\?)|[ -')-\[\]-~])*"
)
# RE2 takes the first for no space, and the others for a k and an s when it ignores case.
_READ_OTHERWISE = "\v\u212a\u017f"

_compiling = threading.Lock()


def matching(texts: pa.Array, patterns: Sequence[str]) -> pa.Array:
    """Whether each text matches any of them."""
    is_large = size_of(texts) >= SIFT_FROM_BYTES
    sifted = tuple(each for each in patterns if is_large and _READ_ALIKE.fullmatch(each))
    with _compiling:
        engine = _engine(sifted) if sifted else None
    if engine is None:
        return _matching_exactly(texts, patterns)
    found = _suspects(texts, engine)
    found[found] = flags(_matching_exactly(texts.filter(found), sifted))
    if others := [each for each in patterns if each not in sifted]:
        found |= flags(_matching_exactly(texts, others))
    return pa.array(found, mask=flags(texts.is_null()))


def _matching_exactly(texts: pa.Array, patterns: Sequence[str]) -> pa.Array:
    return pc.match_substring_regex(texts, "|".join(f"(?:{each})" for each in patterns))


@lru_cache(maxsize=16)
def _engine(patterns: Sequence[str]) -> Any:
    """None if Hyperscan cannot take them."""
    import hyperscan

    engine, every = hyperscan.Database(), [*map(_loosened, patterns), *_READ_OTHERWISE]
    options = hyperscan.HS_FLAG_UTF8 | hyperscan.HS_FLAG_MULTILINE | hyperscan.HS_FLAG_PREFILTER
    try:
        engine.compile([each.encode() for each in every], flags=options)
    except hyperscan.error:
        return None
    return engine


def _loosened(pattern: str) -> str:
    """Without the bounds of a secret that stands alone, Hyperscan is three times quicker."""
    if pattern.startswith(f"{WORD_STARTS}(?:") and pattern.endswith(f"){WORD_ENDS}"):
        return pattern.removeprefix(WORD_STARTS).removesuffix(WORD_ENDS)
    return pattern


def _suspects(texts: pa.Array, engine: Any) -> Flags:
    """Each text is put on a line of its own, so that `^`, `$` and `\\b` hold at its ends."""
    import hyperscan

    texts, found = texts.fill_null("").cast(pa.string()), np.zeros(len(texts), bool)
    starts = offsets_of(texts) + np.arange(len(texts) + 1)
    bounds = np.searchsorted(starts, np.arange(starts[0], starts[-1], _PIECE_BYTES))
    bounds = np.unique(np.append(bounds, len(texts))).astype(np.int32)
    pieces = pc.binary_join(pa.ListArray.from_arrays(bounds, texts), "\n").cast(pa.binary())
    scratch = hyperscan.Scratch(engine)
    for piece, (first, end) in zip(pieces, itertools.pairwise(bounds.tolist()), strict=True):
        hits: list[int] = []
        try:
            context = hits, (end - first) // _ROWS_FOR_A_HIT
            engine.scan(piece.as_py(), _note_hit, context=context, scratch=scratch)
        except hyperscan.ScanTerminated:
            found[first:end] = True
        if hits:
            found[np.searchsorted(starts, starts[first] + hits, "right") - 1] = True
    return found


def _note_hit(_: int, start: int, end: int, options: int, context: tuple[list[int], int]) -> bool:
    """True stops the search."""
    hits, most = context
    hits.append(end)
    return len(hits) > most
