"""Computing expressions over columns in memory, with as little as possible done for each row."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cache

import pyarrow as pa
import pyarrow.compute as pc

from gateaudit.core.arrays import Columns, columns_of, has_values
from gateaudit.core.dictionaries import decoded, for_each_value, is_encoded, spread
from gateaudit.core.sql import (
    NULL,
    Database,
    Sql,
    column,
    first_of,
    identifier,
    literal,
    null,
    private,
    select,
)

# A dictionary with more than this many values for each row is not worth a query of its own.
_MOST_VALUES_A_ROW = 0.6
_FEW_VALUES = 8000
_LONGEST_CONSTANT = 500


def evaluate(database: Database, inputs: Columns, outputs: Mapping[str, Sql]) -> Columns:
    """One row for each row of the inputs. Results may be dictionary-encoded.

    A shared expression that reads just one dictionary-encoded column is computed on its dictionary.
    """
    rows = len(next(iter(inputs.values())))
    repeating = {
        name
        for name, each in inputs.items()
        if is_encoded(each) and len(each.dictionary) <= _MOST_VALUES_A_ROW * rows
    }
    ready = _on_dictionaries(database, inputs, _repeating_parts(outputs.values(), repeating))

    def at_hand(expression: Sql) -> pa.Array | None:
        return inputs[expression.name] if expression.name else ready.get(expression)

    found, wanted = dict[str, pa.Array](), dict[str, Sql]()
    for name, each in outputs.items():
        if (whole := at_hand(each)) is not None:
            found[name] = whole
        elif each.choices and (usual := at_hand(each.choices[-1])) is not None and _is_text(usual):
            # The earlier choices are mostly exceptions, so the last need not pass through SQL.
            found[name], wanted[name] = usual, first_of(*each.choices[:-1])
        else:
            wanted[name] = each
    for name, each in _on_rows(database, inputs, ready, wanted).items():
        if name not in found:
            found[name] = each
        elif has_values(each):
            found[name] = pc.coalesce(each, decoded(found[name]).cast(each.type))
    return {name: found[name] for name in outputs}


def _is_text(values: pa.Array) -> bool:
    return is_encoded(values) or bool(pa.types.is_string(values.type))


def _repeating_parts(outputs: Iterable[Sql], repeating: set[str]) -> list[Sql]:
    """The largest that read one such column. Only shared ones are safe outside their CASE."""
    outputs = list(outputs)
    found, seen, pending, whole = list[Sql](), set[Sql](), outputs[:], set(outputs)
    while pending:
        each = pending.pop()
        if each in seen or each.name or each.columns.isdisjoint(repeating):
            continue
        seen.add(each)
        if len(each.columns) == 1 and (each.is_shared or each in whole):
            found.append(each)
        else:
            pending += [part for part in each.parts if isinstance(part, Sql)]
    return found


def _on_dictionaries(database: Database, inputs: Columns, parts: list[Sql]) -> dict[Sql, pa.Array]:
    """The dictionaries stand side by side, filled up with NULL, so one query serves many."""
    read = {each: inputs[min(each.columns)] for each in parts}
    ready = {}
    for is_small in (True, False):
        own = [each for each in parts if (len(read[each].dictionary) <= _FEW_VALUES) == is_small]
        if not own:
            continue
        values = {min(each.columns): read[each].dictionary for each in own}
        length = max(map(len, values.values())) + 1
        table = pa.table(
            {n: pa.concat_arrays([e, pa.nulls(length - len(e), e.type)]) for n, e in values.items()}
        )
        query = select({str(number): each for number, each in enumerate(own)}, "repeating")
        results = columns_of(database.row_by_row(query, repeating=table)).values()
        for each, result in zip(own, results, strict=True):
            ready[each] = _for_each_row(result, read[each])
    return ready


def _for_each_row(results: pa.Array, source: pa.Array) -> pa.Array:
    """`results` are those for the source's dictionary, and then that for NULL."""
    codes, count = source.indices, len(source.dictionary)
    if codes.null_count and results[count].is_valid:
        return spread(results[: count + 1], codes.fill_null(count))
    return source if results[:count].equals(source.dictionary) else spread(results[:count], codes)


def _on_rows(
    database: Database, inputs: Columns, ready: Mapping[Sql, pa.Array], outputs: Mapping[str, Sql]
) -> Columns:
    if not outputs:
        return {}
    columns = inputs | {f"_ready{number}": each for number, each in enumerate(ready.values())}
    # An array that serves twice is passed once.
    names = {id(each): name for name, each in columns.items()}
    stand_ins = cache(lambda name: _standing_for(name, columns[name]))
    read = {name for each in outputs.values() for name in each.columns if name in inputs}
    given: dict[Sql | str, Sql] = {name: stand_ins(names[id(inputs[name])]) for name in read}
    for expression, values in ready.items():
        given[expression] = stand_ins(names[id(values)])
    query = select(outputs, "inputs", given=given)
    # DuckDB would convert a dictionary anew for each batch.
    passed = {name: decoded(each) for name, each in columns.items() if identifier(name) in query}
    table = pa.table(passed or {"nothing": pa.nulls(len(next(iter(inputs.values()))))})
    return columns_of(database.row_by_row(query, inputs=table))


def _standing_for(name: str, values: pa.Array) -> Sql:
    """A constant if every row has the same, so that DuckDB drops whatever cannot happen."""
    if _is_text(values) and not has_values(values):
        return null("VARCHAR")
    if pa.types.is_boolean(values.type) and len(values) in (values.true_count, values.false_count):
        return literal(bool(values.true_count))
    if is_encoded(values) and len(values.dictionary) == 1 and not values.null_count:
        text = values.dictionary[0].as_py()
        if len(text) <= _LONGEST_CONSTANT and "\0" not in text:
            return private(text).cast("VARCHAR")
    return column(name)


@dataclass(frozen=True)
class _Derivation:
    source: Sql
    function: Callable[[pa.Array], pa.Array] | None


class DerivedColumns:
    """Lets expressions use what SQL cannot compute, or only slowly."""

    def __init__(self) -> None:
        self._derivations: dict[str, _Derivation] = {}

    def of(self, source: Sql, function: Callable[[pa.Array], pa.Array] | None = None) -> Sql:
        """The function gives a result for each value. Without one, the source is just kept."""
        if source.is_absent:
            return NULL
        if source.name and function is None:
            return source
        name = f"_derived{len(self._derivations)}"
        self._derivations[name] = _Derivation(source, function)
        return column(name)

    def read_by(self, outputs: Iterable[Sql]) -> set[str]:
        """The columns that they need, whether directly or through a derived one."""
        names = {name for each in outputs for name in each.columns}
        for name, derivation in reversed(self._derivations.items()):
            names |= derivation.source.columns if name in names else set()
        return names

    def evaluate(self, database: Database, inputs: Columns, outputs: Mapping[str, Sql]) -> Columns:
        columns, needed = dict(inputs), self.read_by(outputs.values())
        pending = {name: each for name, each in self._derivations.items() if name in needed}
        while pending:
            due = {n: e.source for n, e in pending.items() if e.source.columns.isdisjoint(pending)}
            for name, values in evaluate(database, columns, due).items():
                function = pending.pop(name).function
                columns[name] = for_each_value(function, values) if function else values
        return evaluate(database, columns, outputs)
