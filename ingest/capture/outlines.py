"""Reducing bodies to their outlines. No library lists the kinds of item in a list this quickly."""

import threading
from collections.abc import Callable, MutableSequence, Sequence
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa

from gateaudit.core.arrays import bytes_of, flags, offsets_of, size_of, texts_in
from gateaudit.core.jit import jit
from gateaudit.core.sql import Sql, call, when
from gateaudit.ingest.capture.bodies import MAX_SHAPE_BYTES, Body
from gateaudit.store.outline import BOOLEAN, INTEGER, NULL, NUMBER, OR_NULL, TEXT, UNKNOWN

# Loading numba takes about as long as Python does for this much.
COMPILE_FROM_BYTES = 1 << 20
_MOST_DEPTH = 100
_MOST_KINDS = 256
# Until the end a type is a control character, so that no digit in a key looks like one.
_AS_DIGITS = bytes.maketrans(bytes(range(10)), b"0123456789")
_QUOTE, _BACKSLASH, _COMMA, _COLON, _OPEN_LIST, _CLOSE_LIST, _OPEN, _CLOSE = b'"\\,:[]{}'
_POINT, _MINUS, _ZERO, _NINE, _E, _T, _F, _N, _U = b".-09etfnu"

_lock = threading.Lock()


def body_to_outline(body: Body, shape: Sql) -> Sql:
    """Without spaces or needless escapes. NULL where the shape already tells everything."""
    has_lists = shape.contains("[{") | shape.contains("[[") | shape.contains('"JSON"')
    hides_null = shape.contains("[") & body.skeleton.contains("null")
    hides_integer = when(
        shape.contains('"DOUBLE"'), body.skeleton.matches(r"\d(?:\.0+\b|[eE]|\d{19})")
    )
    return when(has_lists | hides_null | hides_integer, call("json", body.skeleton).cast("VARCHAR"))


def outlines(bodies: pa.Array) -> pa.Array:
    bodies = bodies.cast(pa.large_string())
    data, starts, ends = bytes_of(bodies), offsets_of(bodies), np.zeros(len(bodies) + 1, np.int64)
    # An outline is never longer than its body.
    out = np.empty(len(data) + len(bodies), np.uint8)
    items, firsts = np.zeros((2, (_MOST_DEPTH + 1) * (_MOST_KINDS + 1)), np.int64)
    arguments: tuple[Any, ...]
    arguments = data, starts, out, ends, items, firsts
    if size_of(bodies) >= COMPILE_FROM_BYTES or _compiled.cache_info().currsize:
        with _lock:
            loop = _compiled()
        loop(*arguments)
    else:
        views: list[Any] = [each.data for each in arguments]
        _reduce(*views)
    text = out[: ends[-1]].tobytes().translate(_AS_DIGITS)
    return texts_in(text, ends.astype(np.int32), flags(bodies.is_valid()))


@cache
def _compiled() -> Callable[..., None]:
    from numba.extending import register_jitable

    for each in (_reduce_one, _string_end, _scalar, _merged_into):
        register_jitable(each)
    return jit(_reduce)


Bytes = MutableSequence[int]


def _reduce(
    data: Bytes, starts: Sequence[int], out: Bytes, ends: Bytes, items: Bytes, firsts: Bytes
) -> None:
    for row in range(len(starts) - 1):
        end = _reduce_one(data, starts[row], starts[row + 1], out, ends[row], items, firsts)
        if end < 0:
            out[ends[row]], end = UNKNOWN, ends[row] + 1
        ends[row + 1] = end


def _reduce_one(
    data: Bytes, at: int, end: int, out: Bytes, start: int, items: Bytes, firsts: Bytes
) -> int:
    """Returns where the outline ends in `out`, or -1 if it would be too large.

    `items` has where each item of the open lists starts in `out`. For each depth, `firsts` has the
    position in `items` of that list's first item, or -1 for an object.
    """
    written, depth, count = start, 0, 0
    firsts[0] = -1
    while at < end:
        sign = data[at]
        if sign == _QUOTE:
            after = _string_end(data, at, end)
            if after < end and data[after] == _COLON:
                for each in range(at, after + 1):
                    out[written + each - at] = data[each]
                written, at = written + after + 1 - at, after + 1
            else:
                out[written], written, at = TEXT, written + 1, after
            continue
        if sign in (_OPEN, _OPEN_LIST):
            depth += 1
            firsts[depth] = count if sign == _OPEN_LIST else -1
            if sign == _OPEN_LIST:
                items[count], count = written + 1, count + 1
        elif sign in (_COMMA, _CLOSE_LIST) and firsts[depth] >= 0:
            for earlier in range(firsts[depth], count - 1):
                length = items[earlier + 1] - 1 - items[earlier]
                if written - items[count - 1] == length and _merged_into(
                    out, items[earlier], items[count - 1], length
                ):
                    written, count = items[count - 1] - 1, count - 1
                    break
            if sign == _COMMA:
                items[count], count = written + 1, count + 1
            else:
                count, depth = firsts[depth], depth - 1
        elif sign == _CLOSE:
            depth -= 1
        elif sign != _COMMA:
            out[written], at = _scalar(data, at, end)
            written += 1
            continue
        out[written], written, at = sign, written + 1, at + 1
        has_too_many = firsts[max(depth, 0)] >= 0 and count - firsts[depth] > _MOST_KINDS
        if has_too_many or not 0 <= depth < _MOST_DEPTH or written - start > MAX_SHAPE_BYTES:
            return -1
    return written


def _string_end(data: Bytes, at: int, end: int) -> int:
    at += 1
    while at < end and data[at] != _QUOTE:
        at += 2 if data[at] == _BACKSLASH else 1
    return min(at + 1, end)


def _scalar(data: Bytes, at: int, end: int) -> tuple[int, int]:
    """Its type and its end. As in JSON Schema, 1.0 is an integer."""
    first, kind, in_fraction, is_large = data[at], INTEGER, False, False
    is_null = first == _N and at + 1 < end and data[at + 1] == _U
    at += 1
    while at < end and data[at] not in (_COMMA, _CLOSE_LIST, _CLOSE):
        if data[at] == _E:
            is_large = at + 1 < end and data[at + 1] != _MINUS
            kind = INTEGER if is_large else NUMBER
        in_fraction = (in_fraction or data[at] == _POINT) and not is_large
        if in_fraction and _ZERO < data[at] <= _NINE:
            kind = NUMBER
        at += 1
    return NULL if is_null else BOOLEAN if first in (_T, _F) else kind, at


def _merged_into(out: Bytes, earlier: int, later: int, length: int) -> bool:
    """If two items differ only in nulls and whole numbers, the earlier now stands for both."""
    for writing in (False, True):
        for each in range(length):
            one, other = int(out[earlier + each]), int(out[later + each])
            if one == other:
                continue
            if max(one, other) >= UNKNOWN:
                return False
            has_null = min(one, other) == NULL or max(one, other) > TEXT
            one, other = one - OR_NULL * (one > TEXT), other - OR_NULL * (other > TEXT)
            if min(one, other) != NULL and one != other and one * other != INTEGER * NUMBER:
                return False
            if writing:
                out[earlier + each] = max(one, other) + OR_NULL * has_null
    return True
