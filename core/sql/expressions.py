"""SQL expressions that know which columns they read, and whether they are constant.

A Python string beside an expression is always a value, never SQL, so it cannot break out of a
query. Constants are folded while building: whatever depends on a column that a log lacks becomes
NULL here, and DuckDB never has to plan it.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import lru_cache
from string import Formatter
from typing import NoReturn, TypeAlias

Value: TypeAlias = "Sql | str | float | bool | None"
PRIVATE_MARK = "/*private*/"
_ITEM, _SO_FAR = "item", "so_far"
LAMBDA_PARAMETERS = frozenset([_ITEM, _SO_FAR])
ANY_COLUMN = "*"
"""Among the columns of an expression that may read any."""


@dataclass(frozen=True, eq=False, slots=True)
class Sql:
    parts: tuple[object, ...]
    """Text, inner expressions, and the tables that must exist for as long as this does."""
    columns: frozenset[str] = frozenset()
    is_constant: bool = False
    value: object = None
    """Of a constant."""
    is_shared: bool = False
    is_never_true: bool = False
    """As an AND with a NULL is. It can still be either false or NULL."""
    is_condition: bool = False
    """It is known to be true, false or NULL."""
    name: str = ""
    """Of a plain column."""
    choices: tuple["Sql", ...] = ()
    """If it is the first of some values that is not NULL: those values."""

    def __str__(self) -> str:
        return "".join(map(str, self.parts))

    def __bool__(self) -> NoReturn:
        raise TypeError("an expression has no truth value in Python: use &, |, ~ or is_always")

    def is_always(self, value: bool | None) -> bool:
        return self.is_constant and self.value is value

    @property
    def is_absent(self) -> bool:
        """It is NULL for every row."""
        return self.is_always(None)

    def shared(self) -> "Sql":
        """Has `select` compute this once a row. DuckDB would compute it at each mention."""
        is_trivial = self.is_constant or len(self.parts) == 1
        if self.is_shared or is_trivial or self.columns & LAMBDA_PARAMETERS:
            return self
        return replace(self, is_shared=True)

    def __and__(self, other: "Sql") -> "Sql":
        return all_of([self, other])

    def __or__(self, other: "Sql") -> "Sql":
        return any_of([self, other])

    def __invert__(self) -> "Sql":
        if self.is_constant and not self.is_absent:
            return literal(not self.value)
        return _test("(NOT {})", self)

    def eq(self, other: Value) -> "Sql":
        return _test("({} = {})", self, other)

    def ne(self, other: Value) -> "Sql":
        return _test("({} <> {})", self, other)

    def __lt__(self, other: Value) -> "Sql":
        return _test("({} < {})", self, other)

    def __le__(self, other: Value) -> "Sql":
        return _test("({} <= {})", self, other)

    def __gt__(self, other: Value) -> "Sql":
        return _test("({} > {})", self, other)

    def __ge__(self, other: Value) -> "Sql":
        return _test("({} >= {})", self, other)

    def __add__(self, other: Value) -> "Sql":
        return _strict("({} + {})", self, other)

    def __sub__(self, other: Value) -> "Sql":
        return _strict("({} - {})", self, other)

    def __mul__(self, other: Value) -> "Sql":
        return _strict("({} * {})", self, other)

    def __truediv__(self, other: Value) -> "Sql":
        return _strict("({} / {})", self, other)

    def __floordiv__(self, other: Value) -> "Sql":
        return _strict("({} // {})", self, other)

    def __mod__(self, other: Value) -> "Sql":
        return _strict("({} % {})", self, other)

    def between(self, low: Value, high: Value) -> "Sql":
        return _test("({} BETWEEN {} AND {})", self, low, high)

    def is_in(self, values: Iterable[Value]) -> "Sql":
        values = list(values)
        return _test("({} IN ({}))", self, _separated(", ", values)) if values else FALSE

    def is_null(self) -> "Sql":
        return literal(self.is_absent) if self.is_constant else _test("({} IS NULL)", self)

    def is_not_null(self) -> "Sql":
        return literal(not self.is_absent) if self.is_constant else _test("({} IS NOT NULL)", self)

    def is_true(self) -> "Sql":
        return self.or_else(False)

    def is_not_true(self) -> "Sql":
        return ~self.or_else(False)

    def is_not_false(self) -> "Sql":
        return self.or_else(True)

    def or_else(self, *others: Value) -> "Sql":
        return first_of(self, *others)

    def unless(self, value: Value) -> "Sql":
        """NULL in place of that value."""
        return call("nullif", self, value)

    def cast(self, kind: str) -> "Sql":
        if self.is_absent:
            return null(kind)
        return as_condition(sql(f"CAST({{}} AS {kind})", self), kind == "BOOLEAN")

    def try_cast(self, kind: str) -> "Sql":
        return null(kind) if self.is_absent else sql(f"try_cast({{}} AS {kind})", self)

    def item(self, position: Value) -> "Sql":
        """Of a list or a text, counted from 1, or from the end if negative."""
        return _strict("{}[{}]", self, position)

    def items(self, first: Value, last: Value = -1) -> "Sql":
        """Both ends are included."""
        return _strict("{}[{}:{}]", self, first, last)

    def lower(self) -> "Sql":
        return call("lower", self)

    def size(self) -> "Sql":
        """Of a text, in bytes."""
        return call("strlen", self)

    def contains(self, part: Value) -> "Sql":
        return _test("contains({}, {})", self, part)

    def starts_with(self, start: Value) -> "Sql":
        return _test("starts_with({}, {})", self, start)

    def ends_with(self, end: Value) -> "Sql":
        return _test("ends_with({}, {})", self, end)

    def like(self, pattern: str) -> "Sql":
        return _test("({} LIKE {})", self, pattern)

    def split(self, separator: str) -> "Sql":
        return call("string_split", self, separator)

    def part(self, separator: str, position: int) -> "Sql":
        """Empty if the text has no such part."""
        # DuckDB's `split_part` computes the text twice. Every text has a first and a last part.
        if position in (1, -1):
            return self.split(separator).item(position)
        return _strict("split_part({}, {}, {})", self, separator, position)

    def join(self, separator: str) -> "Sql":
        """Of a list. NULL if it has no items."""
        # DuckDB's `array_to_string` computes the list twice.
        return call("list_aggr", self, "string_agg", separator)

    def replace(self, old: Value, new: Value) -> "Sql":
        return call("replace", self, old, new)

    def matches(self, pattern: Value) -> "Sql":
        return _test("regexp_matches({}, {})", self, pattern)

    def extract(self, pattern: Value) -> "Sql":
        """The pattern's first group, or NULL."""
        return call("regexp_extract", self, pattern, 1).unless("")

    def extract_all(self, pattern: Value, group: int = 1) -> "Sql":
        return call("regexp_extract_all", self, pattern, group)

    def url_decoded(self) -> "Sql":
        """Left as it is if its escapes do not make valid text."""
        return when(self.contains("%"), call("try", call("url_decode", self))).or_else(self)

    def substitute(self, pattern: Value, replacement: str) -> "Sql":
        return call("regexp_replace", self, pattern, replacement, "g")


def literal(value: Value) -> Sql:
    if isinstance(value, Sql):
        return value
    if isinstance(value, str):
        text = "'" + value.replace("'", "''").replace("\0", "") + "'"
    elif isinstance(value, float):
        # With an exponent DuckDB reads a double. Without one it reads a decimal, which overflows.
        text = repr(value) if "e" in repr(value) else f"{value!r}e0"
    else:
        text = "NULL" if value is None else str(value).lower()
    return Sql((text,), is_constant=True, value=value)


TRUE, FALSE, NULL = literal(True), literal(False), literal(None)


def private(text: str) -> Sql:
    """A text that a trace must not show: a key, or anything that was read from a log."""
    return Sql((f"{PRIVATE_MARK}{literal(text)}",), is_constant=True, value=text)


def null(kind: str) -> Sql:
    return Sql((f"CAST(NULL AS {kind})",), is_constant=True)


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def column(name: str) -> Sql:
    return Sql((identifier(name),), frozenset([name]), name=name)


def sql(template: str, *values: Value, **named: Value) -> Sql:
    """Any SQL, with `{}` or `{name}` for each value. Only `template` is taken as SQL."""
    parts: list[object] = []
    unnamed = iter(values)
    for text, name in _pieces(template):
        parts.append(text)
        if name is not None:
            parts.append(literal(named[name] if name else next(unnamed)))
    return composed(parts)


@lru_cache(maxsize=1000)
def _pieces(template: str) -> list[tuple[str, str | None]]:
    return [(text, name) for text, name, _, _ in Formatter().parse(template)]


def verbatim(text: str) -> Sql:
    """SQL that a user wrote. It gets lines of its own, since it may end in a comment."""
    return Sql(("(\n", text, "\n)"), frozenset([ANY_COLUMN]))


def composed(parts: Iterable[object]) -> Sql:
    parts = tuple(parts)
    return Sql(parts, frozenset().union(*(e.columns for e in parts if isinstance(e, Sql))))


def _separated(separator: str, values: Iterable[Value]) -> Sql:
    return composed([part for each in values for part in (separator, literal(each))][1:])


def _strict(template: str, *values: Value) -> Sql:
    """For SQL that is NULL as soon as one of its values is."""
    operands = list(map(literal, values))
    return NULL if any(each.is_absent for each in operands) else sql(template, *operands)


def _test(template: str, *values: Value) -> Sql:
    return as_condition(_strict(template, *values))


def as_condition(expression: Sql, is_one: bool = True) -> Sql:
    is_news = is_one and not expression.is_constant
    return Sql(expression.parts, expression.columns, is_condition=True) if is_news else expression


def _are_conditions(values: Iterable[Sql]) -> bool:
    return all(e.is_condition or e.is_absent or isinstance(e.value, bool) for e in values)


def call(function: str, *arguments: Value) -> Sql:
    """A constant NULL if any argument is one. Use `sql` for a function that works otherwise."""
    return _strict(f"{function}({', '.join(['{}'] * len(arguments))})", *arguments)


def all_of(conditions: Iterable[Sql]) -> Sql:
    return _connected(" AND ", conditions, decisive=False)


def any_of(conditions: Iterable[Sql]) -> Sql:
    return _connected(" OR ", conditions, decisive=True)


def _connected(word: str, conditions: Iterable[Sql], *, decisive: bool) -> Sql:
    open_ones = [each for each in dict.fromkeys(conditions) if not each.is_always(not decisive)]
    if any(each.is_always(decisive) for each in open_ones):
        return literal(decisive)
    if not open_ones:
        return literal(not decisive)
    if len(open_ones) == 1 or all(each.is_absent for each in open_ones):
        return open_ones[0]
    never = (any if decisive is False else all)(map(_is_never_true, open_ones))
    return replace(sql("({})", _separated(word, open_ones)), is_never_true=never, is_condition=True)


def _is_never_true(condition: Sql) -> bool:
    return condition.is_never_true or (condition.is_constant and not condition.value)


def first_of(*values: Value) -> Sql:
    """The first that is not NULL."""
    possible = [each for each in map(literal, values) if not each.is_absent]
    if len(possible) > 1 and not possible[0].is_constant:
        first = sql("coalesce({})", _separated(", ", possible))
        return replace(first, choices=tuple(possible), is_condition=_are_conditions(possible))
    return possible[0] if possible else NULL


def case(branches: Iterable[tuple[Sql, Value]], otherwise: Value = None) -> Sql:
    possible: list[tuple[Sql, Sql]] = []
    for condition, value in branches:
        if condition.is_always(True):
            otherwise = value
            break
        if not condition.is_constant and not condition.is_never_true:
            possible.append((condition, literal(value)))
    last = literal(otherwise)
    if not possible or (last.is_absent and all(value.is_absent for _, value in possible)):
        return last
    whens = _separated(" ", (sql("WHEN {} THEN {}", *each) for each in possible))
    whole = sql("(CASE {} END)", whens if last.is_absent else sql("{} ELSE {}", whens, last))
    return as_condition(whole, _are_conditions([*(value for _, value in possible), last]))


def when(condition: Sql, value: Value, otherwise: Value = None) -> Sql:
    return case([(condition, value)], otherwise)


def concat(*texts: Value) -> Sql:
    """NULL if any text is."""
    return _strict(f"({' || '.join(['{}'] * len(texts))})", *texts)


def joined(separator: str, texts: Iterable[Value]) -> Sql:
    """Leaves out the texts that are NULL."""
    possible = [each for each in map(literal, texts) if not each.is_absent]
    return call("concat_ws", separator, *possible) if possible else literal("")


def list_of(values: Iterable[Value]) -> Sql:
    return sql("[{}]", _separated(", ", values))


def reduced(values: Sql, start: Value, step: Callable[[Sql, Sql], Sql]) -> Sql:
    """What `step` makes of `start` and the first item, then of that and the second, and so on."""
    if values.is_absent:
        return NULL
    body = step(column(_SO_FAR), column(_ITEM))
    result = sql(f"list_reduce({{}}, lambda {_SO_FAR}, {_ITEM}: {{}}, {{}})", values, body, start)
    return replace(
        result, columns=(body.columns - LAMBDA_PARAMETERS) | values.columns | literal(start).columns
    )


def mapped(values: Sql, change: Callable[[Sql], Sql]) -> Sql:
    """A list with `change` applied to each item."""
    if values.is_absent:
        return NULL
    result = sql(f"list_transform({{}}, lambda {_ITEM}: {{}})", values, change(column(_ITEM)))
    return replace(result, columns=(result.columns - {_ITEM}) | values.columns)
