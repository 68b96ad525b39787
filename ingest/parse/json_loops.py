"""The compiled loops behind `skeletons.py`. Importing this loads numba.

A place is where a value stands: its start, its length and its way, packed into one integer.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np
from numba.extending import register_jitable

from gateaudit.core.arrays import Bytes, Integers
from gateaudit.core.jit import INLINED, jit
from gateaudit.core.wide_steps import WIDTH, copy, prefetch, string_stops, trailing_zeros

AS_WRITTEN, ESCAPED, FOR_A_PARSER, NOTHING = range(4)
"""How a value's text is had: as it stands, by undoing simple escapes, by a parser, or as NULL."""

_QUOTE, _BACKSLASH, _COMMA, _COLON, _OPEN_LIST, _OPEN, _SPACE = b'"\\,:[{ '
_POINT, _MINUS, _PLUS, _ZERO, _ONE, _FIVE, _NINE, _E, _U, _SLASH = b".-+0159eu/"
_TRUE, _FALSE, _NULL = (tuple(each) for each in (b"true", b"false", b"null"))
_TO_CLOSING = 2
"""From an opening bracket or brace to its closing one."""
_MOST_DEPTH = 64
_RECENT = 1024
_BYTES_AHEAD = 2048
_LENGTH = (1 << 30) - 1
# Integers up to this long, and other numbers up to that, are exact in 64 bits.
_INTEGER_SIGNS, _EXACT_SIGNS = 18, 15
_UNESCAPED = np.zeros(256, np.uint8)
_UNESCAPED[list(b'"\\/bfnrt')] = list(b'"\\/\b\f\n\r\t')
_HEX = np.full(256, -1 << 16)
_HEX[list(b"0123456789abcdefABCDEF")] = [*range(16), *range(10, 16)]

_Function = TypeVar("_Function", bound=Callable[..., Any])


def _inlined(function: _Function) -> _Function:
    return cast(_Function, register_jitable(**INLINED)(function))


@_inlined
def _plain_bytes(stops: Any, at: int) -> int:
    """How many come before the next of `string_stops`, up to `WIDTH`.

    Looking that up is quicker than comparing bytes, since each step waits for the last.
    """
    word = np.uint64(at >> 5)
    bits = np.int64(stops[word]) | np.int64(stops[word + np.uint64(1)]) << WIDTH
    return int(trailing_zeros(bits >> (at & 31) | 1 << WIDTH))


def _skeletons(
    data: Bytes,
    stops: Any,
    offsets: Integers,
    typed: bool,
    out: Bytes,
    ends: Integers,
    numbers: Any,
    places: Integers,
    firsts: Integers,
) -> int:
    """Gives each row its skeleton's number, or -1, and returns how many it wrote.

    One that is like a recent one is not written again.
    """
    stack, count = np.zeros((_MOST_DEPTH + 1, 5), np.int64), 0
    recent = np.full(_RECENT, -1)
    for row in range(len(numbers)):
        for word in range(offsets[row] // WIDTH, offsets[row + 1] // WIDTH + 2):
            prefetch(data, word * WIDTH + _BYTES_AHEAD)
            stops[word] = string_stops(data, word * WIDTH)
        start = ends[count]
        end, firsts[row + 1] = _skeleton(
            data,
            stops,
            offsets[row],
            offsets[row + 1],
            typed,
            out,
            start,
            places,
            firsts[row],
            stack,
        )
        length = end - start
        number = recent[length % _RECENT] if end > 0 else -1
        is_known = number >= 0 and ends[number + 1] - ends[number] == length
        if end > 0 and not (is_known and _are_alike(out, ends[number], start, length)):
            number = recent[length % _RECENT] = count
            ends[count + 1], count = end, count + 1
        numbers[row] = number
    return count


@_inlined
def _are_alike(out: Bytes, one: int, other: int, length: int) -> bool:
    """With no early end and no negative index, it compiles to a few wide comparisons."""
    ones, others, differ = out[one : one + length], out[other : other + length], np.uint8(0)
    for each in range(len(ones)):
        differ |= ones[each] ^ others[each]
    return bool(differ == 0)


_CLOSING, _PLACE, _ODDITIES, _EARLIER_ITEM, _ITEM = range(5)
"""What the stack has of each open object or list. The last two are where items start in `out`."""


@_inlined
def _skeleton(
    data: Bytes,
    stops: Any,
    at: int,
    end: int,
    typed: bool,
    out: Bytes,
    to: int,
    places: Integers,
    count: int,
    stack: Integers,
) -> tuple[int, int]:
    """Returns where the skeleton ends, or -1, and the number of places so far.

    An oddity is anything that a parser would write otherwise, such as a space or 1.50.
    """
    failed, depth, lists, oddities = (-1, count), 0, 0, 0
    wants_key, has_value = False, False
    while True:
        if at >= end:
            return (to, count) if has_value and not depth else failed
        sign, start = data[at], at
        if sign <= _SPACE:
            if sign != _SPACE and sign != 9 and sign != 10 and sign != 13:
                return failed
            at, oddities = at + 1, oddities + 1
        elif has_value or (
            sign == stack[depth, _CLOSING] and depth and out[to - 1] == sign - _TO_CLOSING
        ):
            closing = stack[depth, _CLOSING]
            if not depth or (sign != _COMMA and sign != closing):
                return failed
            is_list = closing == _OPEN_LIST + _TO_CLOSING
            if is_list:
                to = _without_repeat(out, to, stack, depth, typed)
            out[to], to, at = sign, to + 1, at + 1
            has_value, wants_key = sign != _COMMA, sign == _COMMA and not is_list
            if has_value:
                lists -= is_list
                if not typed and not lists:
                    place = stack[depth, _PLACE]
                    way = AS_WRITTEN if oddities == stack[depth, _ODDITIES] else FOR_A_PARSER
                    places[place] = _place(places[place], at, way)
                depth -= 1
        elif sign == _QUOTE:
            out[to] = _QUOTE
            at, written, way, odd = _string(data, stops, at + 1, end, out, to + 1)
            oddities += odd
            if at > end:
                return failed
            if wants_key:
                while at < end and data[at] == _SPACE:
                    at, oddities = at + 1, oddities + 1
                if at == end or data[at] != _COLON:
                    return failed
                out[written], to, at, wants_key = _COLON, written + 1, at + 1, False
                continue
            out[to + 1], to, has_value = _QUOTE, to + 2, True
            if not typed and not lists:
                quotes = way != FOR_A_PARSER
                places[count], count = _place(start + quotes, at - quotes, way), count + 1
        elif wants_key:
            return failed
        elif sign in (_OPEN, _OPEN_LIST):
            if depth == _MOST_DEPTH:
                return failed
            out[to], to, at, depth = sign, to + 1, at + 1, depth + 1
            stack[depth, _CLOSING], stack[depth, _ODDITIES] = sign + _TO_CLOSING, oddities
            stack[depth, _EARLIER_ITEM], stack[depth, _ITEM], stack[depth, _PLACE] = to, to, count
            if not typed and not lists:
                places[count], count = start, count + 1
            lists, wants_key = lists + (sign == _OPEN_LIST), sign == _OPEN
        else:
            at, written, way = _scalar(data, at, end, out, to)
            if at < 0:
                return failed
            oddities, has_value = oddities + (way == FOR_A_PARSER), True
            if typed:
                to = written
                continue
            out[to], out[to + 1], to = _QUOTE, _QUOTE, to + 2
            if not lists:
                places[count], count = _place(start, at, way), count + 1


@_inlined
def _place(start: int, end: int, way: int) -> int:
    return start << 32 | (end - start) << 2 | way


@_inlined
def _without_repeat(out: Bytes, to: int, stack: Integers, depth: int, typed: bool) -> int:
    """At the end of a list's item. It is dropped if it is like the one before, or untyped."""
    earlier, item = stack[depth, _EARLIER_ITEM], stack[depth, _ITEM]
    is_repeat = (
        typed and to - item == item - 1 - earlier and _are_alike(out, earlier, item, to - item)
    )
    if item > earlier and (is_repeat or not typed):
        return int(item - 1)
    stack[depth, _EARLIER_ITEM], stack[depth, _ITEM] = item, to + 1
    return to


@_inlined
def _string(
    data: Bytes, stops: Any, at: int, end: int, out: Bytes, to: int
) -> tuple[int, int, int, bool]:
    """Copies it from after its first quote. Returns its end in both, its way, and if it is odd.

    If it is broken, it ends after `end`.
    """
    way, is_odd, shift = AS_WRITTEN, False, to - at
    while at < end:
        copy(data, at, out, at + shift)
        plain = _plain_bytes(stops, at)
        at += plain
        if plain == WIDTH:
            continue
        if data[at] == _QUOTE:
            return at + 1, at + 1 + shift, way, is_odd
        if data[at] != _BACKSLASH or at >= end:
            break
        sign = out[at + 1 + shift] = data[at + 1]
        if _UNESCAPED[sign]:
            at, way, is_odd = at + 2, max(way, ESCAPED), is_odd or sign == _SLASH
            continue
        code, length = _code(data, at), 6
        if 0xD800 <= code < 0xDC00 and 0xDC00 <= _code(data, at + 6) < 0xE000:
            length = 12
        elif code < 0 or 0xD800 <= code < 0xE000:
            break
        copy(data, at, out, at + shift)
        at, way, is_odd = at + length, FOR_A_PARSER, True
    return end + 1, to, way, is_odd


@_inlined
def _code(data: Bytes, at: int) -> int:
    """Of an escape such as `\\u00e9`. Negative if there is none."""
    if data[at] != _BACKSLASH or data[at + 1] != _U:
        return -1
    high, low = _HEX[data[at + 2]] * 16 + _HEX[data[at + 3]], _HEX[data[at + 4]] * 16
    return int(high * 256 + low + _HEX[data[at + 5]])


@_inlined
def _scalar(data: Bytes, at: int, end: int, out: Bytes, to: int) -> tuple[int, int, int]:
    """Writes one of the same type. Returns its end in both, or -1, and its way."""
    start = at
    copy(data, at, out, to)
    if data[at] > _NINE:
        length = 5 if _is(data, at, _FALSE) else 4
        is_null = _is(data, at, _NULL)
        if at + length > end or not (is_null or length == 5 or _is(data, at, _TRUE)):
            return -1, to, NOTHING
        for each in range(0 if is_null else 4):
            out[to + each] = _TRUE[each]
        return at + length, to + 4, NOTHING if is_null else AS_WRITTEN
    first = at + (data[at] == _MINUS)
    point = at = _after_digits(data, first, end)
    if at == first or (data[first] == _ZERO and at > first + 1):
        return -1, to, NOTHING
    if at < end and data[at] == _POINT:
        at = _after_digits(data, at + 1, end)
    exponent = at
    if at < end and data[at] | 32 == _E:
        digits = at + 1 + (data[at + 1] == _MINUS or data[at + 1] == _PLUS)
        at = _after_digits(data, digits, end)
        if not digits < at <= digits + 2:
            return -1, to, NOTHING
    if exponent == point + 1 or at - start > WIDTH:
        return -1, to, NOTHING
    if at == point and at - start <= _INTEGER_SIGNS and (first == start or data[first] != _ZERO):
        out[to + first - start] = _ONE
        return at, to + first - start + 1, AS_WRITTEN
    if point < exponent == at:
        # Far to the right, only a digit from 1 to 8 shows that it does not round to a whole number.
        is_short, has_fraction = at - start <= _EXACT_SIGNS, False
        for each in range(point + 1, min(at, start + _EXACT_SIGNS)):
            has_fraction |= _ZERO < data[each] < _NINE + is_short
        if is_short or has_fraction:
            out[to], out[to + 1], out[to + 2] = _ONE, _POINT, _FIVE if has_fraction else _ZERO
            return at, to + 3, FOR_A_PARSER
    return at, to + at - start, FOR_A_PARSER


@_inlined
def _is(data: Bytes, at: int, word: tuple[int, ...]) -> bool:
    is_same = True
    for each in range(len(word)):
        is_same &= data[at + each] == word[each]
    return is_same


@_inlined
def _after_digits(data: Bytes, at: int, end: int) -> int:
    while at < end and _ZERO <= data[at] <= _NINE:
        at += 1
    return at


def _sizes(places: Integers, firsts: Integers, numbers: Any, positions: Integers) -> Integers:
    """The most bytes that each column's values can take."""
    sizes = np.zeros(positions.shape[1], np.int64)
    for row in range(len(numbers)):
        for column in range(len(sizes)):
            position = positions[numbers[row], column]
            place = places[firsts[row] + position] if position >= 0 else NOTHING
            sizes[column] += place >> 2 & _LENGTH
    return sizes


def _values(
    data: Bytes,
    stops: Any,
    places: Integers,
    firsts: Integers,
    numbers: Any,
    positions: Integers,
    out: Bytes,
    ends: Any,
    ways: Bytes,
) -> None:
    """`positions` has a row for each skeleton. A column's `ends` begin with its start."""
    for row in range(len(numbers)):
        for column in range(len(ends)):
            position, to = positions[numbers[row], column], ends[column, row]
            place = places[firsts[row] + position] if position >= 0 else NOTHING
            at, way = place >> 32, place & 3
            end = at + (place >> 2 & _LENGTH) * (way != NOTHING)
            while at < end:
                prefetch(data, at + _BYTES_AHEAD)
                copy(data, at, out, to)
                plain = _plain_bytes(stops, at) if way == ESCAPED else WIDTH
                if plain == WIDTH or at + plain >= end:
                    plain = min(WIDTH, end - at)
                    at, to = at + plain, to + plain
                else:
                    out[to + plain] = _UNESCAPED[data[at + plain + 1]]
                    at, to = at + plain + 2, to + plain + 1
            ends[column, row + 1], ways[column, row] = to, way


write_skeletons, measure_values, write_values = jit(_skeletons), jit(_sizes), jit(_values)
